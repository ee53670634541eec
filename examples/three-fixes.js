// Tries three fixes in three branches of one sandbox, and keeps the one whose test passes.
//
//   node examples/three-fixes.js
import { Outkey } from 'outkey';

const FIXES = ['s/ - / * /', 's/ - / + /', 's/$2/$1/'];

const sandbox = await new Outkey().create({ lifetimeSeconds: 3600 });
try {
  // Whatever is slow to set up is done once. The branches share it, running processes included.
  await sandbox.files.write('add.sh', 'echo $(($1 - $2))\n');
  await sandbox.files.write('test.sh', '[ "$(sh add.sh 2 3)" = 5 ]\n');

  const branches = await sandbox.branch(FIXES.length);
  const results = await Promise.all(
    branches.map((branch, index) => branch.exec('sed -i "$FIX" add.sh && sh test.sh', { env: { FIX: FIXES[index] } })),
  );
  const winner = branches[results.findIndex(({ exitCode }) => exitCode === 0)];
  await Promise.all(branches.filter((branch) => branch !== winner).map((branch) => branch.remove()));

  if (!winner) throw new Error('No fix passes.');
  console.log(`Kept ${winner.id}: ${await winner.files.readText('add.sh')}`);
} finally {
  await sandbox.remove();
}
