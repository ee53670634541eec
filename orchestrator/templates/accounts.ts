// A guest's users and groups, which are read and changed with no help from its programs.
import { invalidInput } from '../../core/errors.ts';
import { type Agent, done } from '../runtime/guest/agent.ts';
import { exists, readSystemFile, writeSystemFile } from '../runtime/guest/system-files.ts';

const FIRST_USER_ID = 1000;
const MAX_ID = 2 ** 31 - 1;
/** This bounds /etc/passwd and /etc/group, which are parsed on the daemon's one thread. */
const MAX_TABLE_BYTES = 128 * 1024;
const STAND_IN = 'outkey-build';

export interface Account {
  /** The guest's agent knows the account by this name. */
  name: string;
  uid: number;
  gid: number;
  /** The account was made for the occasion, and `removeStandIn` must follow. */
  isStandIn: boolean;
  /** These variables name the real user, if a stand-in has one. */
  env: Record<string, string>;
}

/** Ids that no account has are found too, without a name. */
interface Found extends Pick<Account, 'uid' | 'gid'> {
  name: string | undefined;
  hasOwnGroup: boolean;
  home: string;
  shell: string;
}

export async function addRoot(agent: Agent): Promise<void> {
  const [users, groups] = await readTables(agent);
  // A star in place of the password needs no line in /etc/shadow.
  await addRow(agent, '/etc/passwd', users, 'root', `*:0:0::/root:${await shellOf(agent)}`);
  await addRow(agent, '/etc/group', groups, 'root', '*:0:');
  await agent.ask({ op: 'mkdir', path: '/home', user: 'root' }, done);
  await makeHome(agent, 'root');
}

/**
 * Adds the account that commands run as. It comes after a Dockerfile's steps, which often want its name or its id.
 * With `sameAs`, it is another name for that user.
 */
export async function addUser(agent: Agent, sameAs: string | undefined): Promise<void> {
  const [users, groups] = await readTables(agent);
  if (sameAs !== undefined && !rowOf(users, 'user')) {
    const { name, uid, gid, home } = findAccount(users, groups, sameAs);
    await addRow(
      agent,
      '/etc/passwd',
      users,
      'user',
      `*:${uid}:${gid}::${name ? home : '/home/user'}:${await shellOf(agent)}`,
    );
    if (name) await writeSystemFile(agent, '/etc/group', withMember(groups, name, 'user'));
  } else if (!rowOf(users, 'user')) {
    const taken = new Set([...rowsOf(users), ...rowsOf(groups)].map(([, , id]) => Number(id)));
    let id = FIRST_USER_ID;
    while (taken.has(id)) id++;
    const groupId = rowOf(groups, 'user')?.[2] ?? id;
    await addRow(agent, '/etc/passwd', users, 'user', `*:${id}:${groupId}::/home/user:${await shellOf(agent)}`);
    await addRow(agent, '/etc/group', groups, 'user', `*:${id}:`);
  }
  await makeHome(agent, 'user');
}

/**
 * Finds the account for `USER` or `USER:GROUP`, as a container runtime does. The guest's agent takes only names, so
 * ids that no account has get a stand-in at the end of /etc/passwd.
 */
export async function takeAccount(agent: Agent, spec: string): Promise<Account> {
  const [users, groups] = await readTables(agent);
  const { name, hasOwnGroup, home, shell, ...ids } = findAccount(users, groups, spec);
  if (name && hasOwnGroup) return { name, ...ids, isStandIn: false, env: {} };
  await writeSystemFile(agent, '/etc/passwd', users, `${STAND_IN}:*:${ids.uid}:${ids.gid}::${home}:${shell}`);
  return { name: STAND_IN, ...ids, isStandIn: true, env: name ? { USER: name, LOGNAME: name } : {} };
}

function findAccount(users: string, groups: string, spec: string): Found {
  const [user = '', group = ''] = spec.split(':');
  const row = isId(user) ? rowsOf(users).find(([, , id]) => Number(id) === Number(user)) : rowOf(users, user);
  const [name, , uid = user, ownGid = '0', , home = '/', shell = '/bin/sh'] = row ?? [];
  const given = isId(group) ? group : group && rowOf(groups, group)?.[2];
  if (!isId(uid)) throw invalidInput(`There is no user "${user}".`, 'Add it in an earlier step, or give a number.');
  if (given === undefined)
    throw invalidInput(`There is no group "${group}".`, 'Add it in an earlier step, or give a number.');
  if (!isId(given || ownGid))
    throw invalidInput(
      `The group of "${spec}" has no valid id.`,
      'Correct /etc/passwd or /etc/group, or give a number.',
    );
  const gid = Number(given || ownGid);
  return { name, uid: Number(uid), gid, hasOwnGroup: gid === Number(ownGid), home, shell };
}

/** Adds `added` to each group that `member` is in. */
function withMember(groups: string, member: string, added: string): string {
  const hasMember = (line: string): boolean => line.split(':')[3]?.split(',').includes(member) ?? false;
  return groups.replace(/^.+$/gm, (line) => (hasMember(line) ? `${line},${added}` : line));
}

export async function removeStandIn(agent: Agent): Promise<void> {
  const [users] = await readTables(agent);
  const kept = users.split('\n').filter((line) => !line.startsWith(`${STAND_IN}:`));
  await writeSystemFile(agent, '/etc/passwd', kept.join('\n'));
}

async function readTables(agent: Agent): Promise<[users: string, groups: string]> {
  const read = async (path: string): Promise<string> => (await readSystemFile(agent, path, MAX_TABLE_BYTES)) ?? '';
  return [await read('/etc/passwd'), await read('/etc/group')];
}

async function addRow(agent: Agent, path: string, table: string, name: string, rest: string): Promise<void> {
  if (!rowOf(table, name)) await writeSystemFile(agent, path, table, `${name}:${rest}`);
}

async function makeHome(agent: Agent, user: string): Promise<void> {
  await agent.ask({ op: 'mkdir', path: '.', user, privileged: true }, done);
}

async function shellOf(agent: Agent): Promise<string> {
  return (await exists(agent, '/bin/bash')) ? '/bin/bash' : '/bin/sh';
}

function isId(text: string): boolean {
  return /^\d+$/.test(text) && Number(text) <= MAX_ID;
}

function rowsOf(table: string): string[][] {
  return table.split(/\n+/).map((line) => line.split(':'));
}

function rowOf(table: string, name: string): string[] | undefined {
  return rowsOf(table).find((row) => row[0] === name);
}
