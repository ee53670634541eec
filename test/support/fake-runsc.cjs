#!/usr/bin/env node
// Stands in for runsc inside the real launcher. It notes each command and each call in its state folder.
// The commands, flags and files are those of release 20260817.0, and the control socket speaks its urpc.
const { spawn } = require('node:child_process');
const fs = require('node:fs');

const words = process.argv.slice(2);
const flag = (name) => words.find((word) => word.startsWith(`--${name}=`))?.slice(name.length + 3);
const [command, id] = [words.find((word) => !word.startsWith('-')), words.at(-1)];
const note = (what) => fs.appendFileSync('/run/state/calls', `${JSON.stringify(what)}\n`);
const FILES = ['pages.img', 'pages_meta.img', 'checkpoint.img'];

function serve() {
  let pauses = 0;
  const server = require('node:net').createServer((socket) =>
    socket
      .on('error', () => {})
      .on('data', (request) => {
        const { method } = JSON.parse(request);
        note(method);
        // The real kernel panics too.
        if ((pauses += method.endsWith('.Pause') ? 1 : -1) < 0) process.exit(2);
        socket.write('{"success":true,"err":"","result":{}}');
      }),
  );
  server.listen(`${flag('root')}/runsc-${id}.sock`, () => process.send('listening'));
}

function start() {
  fs.mkdirSync(flag('root'));
  const saved =
    command === 'restore' ? FILES.map((name) => fs.readFileSync(`${flag('image-path')}/${name}`, 'utf8')) : [];
  if (saved[2] === 'unloadable') throw new Error('the state cannot be loaded');
  const files = fs.readdirSync('/run/disk');
  note({
    words,
    saved: saved.map((text) => text.slice(0, 10)),
    files,
    spec: JSON.parse(fs.readFileSync(`${flag('bundle')}/config.json`)),
  });
  fs.writeFileSync('/run/disk/written', 'by the guest');
  const away = { detached: true, stdio: ['inherit', 'inherit', 'inherit'] };
  spawn('sh', ['-c', 'sleep 600; :', id], { ...away, argv0: 'runsc-gofer' });
  const kernel = spawn(process.execPath, [__filename, `--root=${flag('root')}`, 'boot', id], {
    ...away,
    stdio: [...away.stdio, 'ipc'],
  });
  fs.writeFileSync(flag('pid-file'), String(kernel.pid));
  kernel.on('message', () => process.exit());
}

function checkpoint() {
  note({ words });
  for (const name of FILES)
    fs.writeFileSync(`${flag('image-path')}/${name}`, name.padEnd(name === FILES[0] ? 8192 : 100));
}

if (flag('root') === undefined) process.stdout.write('runsc version release-20260817.0\nspec: 1.2.1\n');
else ({ run: start, restore: start, boot: serve, checkpoint })[command]();
