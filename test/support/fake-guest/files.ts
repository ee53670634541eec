// A fake guest's files. Only a path's last part may be a link, and only an owner or root may write.
import { posix } from 'node:path';
import { Failure } from './connection.ts';

export interface Account {
  name: string;
  id: number;
  home: string;
  /** Ignores permissions. */
  privileged?: boolean;
}

export interface Inode {
  type: 'file' | 'directory' | 'symlink';
  mode: number;
  uid: number;
  modifiedMs: number;
  /** A file's bytes, or a link's target. */
  data: Buffer;
  attributes?: Record<string, string>;
}

const ROOT: Account = { name: 'root', id: 0, home: '/root' };
const USER: Account = { name: 'user', id: 1000, home: '/home/user' };
const SHARED_FOLDERS = ['/tmp', '/dev/shm'];
const IN_MEMORY = /^\/(run|dev)(\/|$)/;
const MAX_LINKS = 40;

export function findAccount(name: string): Account {
  const account = [ROOT, USER].find((each) => each.name === name);
  if (!account) throw new Failure('invalid_input', `there is no user "${name}"`);
  return account;
}

export class Files {
  readonly #inodes: Map<string, Inode>;
  readonly #onDiskChange: () => void;

  constructor(saved: [string, Inode][], onDiskChange: () => void) {
    this.#inodes = new Map(saved);
    this.#onDiskChange = onDiskChange;
    const seed = (path: string, mode: number, uid = 0) =>
      this.#inodes.has(path) ||
      this.#inodes.set(path, { type: 'directory', mode, uid, modifiedMs: 0, data: Buffer.alloc(0) });
    for (const path of ['/', '/dev', '/etc', '/home', '/run']) seed(path, 0o755);
    for (const path of SHARED_FOLDERS) seed(path, 0o1777);
    for (const { home, id } of [ROOT, USER]) seed(home, 0o700, id);
    const data = Buffer.from(
      [ROOT, USER].map(({ name, id, home }) => `${name}:x:${id}:${id}::${home}:/bin/bash\n`).join(''),
    );
    if (!this.#inodes.has('/etc/passwd'))
      this.#inodes.set('/etc/passwd', { type: 'file', mode: 0o644, uid: 0, modifiedMs: 0, data });
  }

  save(where: 'memory' | 'disk'): [string, Inode][] {
    return [...this.#inodes].filter(([path]) => IN_MEMORY.test(path) === (where === 'memory'));
  }

  /** Where a path leads once links are followed. Nothing need be there. */
  follow(path: string): string {
    for (let links = 0; links < MAX_LINKS; links++) {
      const inode = this.#inodes.get(path);
      if (inode?.type !== 'symlink') return path;
      path = posix.resolve(posix.dirname(path), inode.data.toString());
    }
    throw new Failure('invalid_input', `open ${path}: too many levels of symbolic links`);
  }

  typeOf(path: string): Inode['type'] | undefined {
    return this.#inodes.get(this.follow(path))?.type;
  }

  get(path: string): Inode {
    const inode = this.#inodes.get(path);
    if (!inode) throw new Failure('not_found', `lstat ${path}: no such file or directory`);
    return inode;
  }

  /** The paths of everything under a folder, sorted. */
  under(folder: string): string[] {
    const prefix = posix.join(folder, '/');
    return [...this.#inodes.keys()].filter((path) => path !== folder && path.startsWith(prefix)).sort();
  }

  list(folder: string, depth = 0): string[] {
    const path = this.follow(folder);
    if (this.get(path).type !== 'directory') throw new Failure('invalid_input', `open ${folder}: not a directory`);
    return this.under(path).filter((each) => posix.relative(path, each).split('/').length <= depth + 1);
  }

  read(path: string): Buffer {
    const { type, data } = this.get(this.follow(path));
    if (type !== 'file') throw new Failure('invalid_input', `${path} is not a regular file`);
    return data;
  }

  /** A file that exists keeps its owner and mode, and a link is written through. */
  write(account: Account, path: string, data: Buffer, attributes?: Record<string, string>): void {
    const target = this.follow(path);
    const old = this.#inodes.get(target);
    if (!old) return this.create(account, target, { type: 'file', mode: 0o644, data, attributes });
    this.read(target);
    this.#requireWritable(account, target);
    this.#set(target, { ...old, data, attributes, modifiedMs: Date.now() });
  }

  /** Takes the place of a file or link that is there, and makes the folders above it. */
  create(account: Account, path: string, inode: Omit<Inode, 'uid' | 'modifiedMs'>): void {
    this.makeFolder(account, posix.dirname(path));
    this.#requireWritable(account, posix.dirname(path));
    if (this.#inodes.get(path)?.type === 'directory')
      throw new Failure('invalid_input', `replace ${path}: is a directory`);
    this.#set(path, { ...inode, uid: account.id, modifiedMs: Date.now() });
  }

  /** Gives a file another name. */
  link(account: Account, first: string, path: string): void {
    const inode = this.get(first);
    this.create(account, path, inode);
    this.#set(path, inode);
  }

  change(path: string, settings: Partial<Pick<Inode, 'mode' | 'modifiedMs'>>): void {
    this.#set(path, Object.assign(this.get(path), settings));
  }

  /** Says whether the folder is new. */
  makeFolder(account: Account, path: string, mode = 0o755): boolean {
    const type = this.typeOf(path);
    if (type === 'file') throw new Failure('invalid_input', `mkdir ${path}: not a directory`);
    if (!type) this.create(account, path, { type: 'directory', mode, data: Buffer.alloc(0) });
    return !type;
  }

  move(account: Account, from: string, to: string): void {
    const moved = [from, ...this.under(from)].map((path) => [to + path.slice(from.length), this.get(path)] as const);
    this.#requireWritable(account, posix.dirname(from));
    this.create(account, to, this.get(from));
    this.remove(account, from);
    for (const [path, inode] of moved) this.#set(path, inode);
  }

  remove(account: Account, path: string): void {
    if (!this.#inodes.has(path)) return;
    this.#requireWritable(account, posix.dirname(path));
    for (const each of [path, ...this.under(path)]) this.#inodes.delete(each);
    if (!IN_MEMORY.test(path)) this.#onDiskChange();
  }

  /** In the form of guest-image/agent/describe.go. */
  describe(path: string, detailed = false): object {
    const { type, mode, uid, modifiedMs, data, attributes = {} } = this.get(path);
    const target = type === 'symlink' ? data.toString() : undefined;
    const info = { name: posix.basename(path), type, size: data.length, mode, uid, gid: uid, modifiedMs, target };
    if (!detailed) return info;
    const owner = (uid === 0 ? ROOT : USER).name;
    const resolvedType = target && this.typeOf(path);
    const resolved = resolvedType && this.follow(path);
    return { ...info, details: { path, owner, group: owner, attributes, resolved, resolvedType } };
  }

  #requireWritable({ id, privileged }: Account, path: string): void {
    const { uid, mode } = this.get(path);
    if (id !== 0 && !privileged && id !== uid && !(mode & 0o002))
      throw new Failure('permission_denied', `open ${path}: permission denied`);
  }

  #set(path: string, inode: Inode): void {
    this.#inodes.set(path, inode);
    if (!IN_MEMORY.test(path)) this.#onDiskChange();
  }
}
