// The system calls that Node lacks. Constants are Linux's on x86-64.
import { closeSync, openSync } from 'node:fs';
import { addressOf, bind, bindAsync } from '../../core/libc.ts';

const AF_UNIX = 1;
const AF_INET = 2;
const SOCKET_TYPES = { tcp: 1, udp: 2 };
const SOCK_NONBLOCK_CLOEXEC = 0o4000 | 0o2000000;
const CLONE_NEWNET = 0x40000000;
const TUNSETIFF = 0x400454ca;
const TAP_FLAGS = 0x0002 | 0x1000 | 0x4000; // IFF_TAP, IFF_NO_PI, IFF_VNET_HDR
const SEEK = { data: 3, hole: 4 };
const F_SETFL = 4;
const O_NONBLOCK = 0o4000;
const BACKLOG = 1024;
const OPTIONS = {
  reuseAddress: { level: 1, name: 2 },
  receiveBuffer: { level: 1, name: 8 },
  transparent: { level: 0, name: 19 },
};

const c = {
  setns: bind('int setns(int fd, int type)'),
  socket: bind('int socket(int domain, int type, int protocol)'),
  setsockopt: bind('int setsockopt(int fd, int level, int name, const void *value, uint32_t length)'),
  bind: bind('int bind(int fd, const void *address, uint32_t length)'),
  listen: bind('int listen(int fd, int backlog)'),
  connect: bind('int connect(int fd, const void *address, uint32_t length)'),
  ioctl: bind('int ioctl(int fd, unsigned long request, void *argument)'),
  fcntl: bind('int fcntl(int fd, int command, int argument)'),
  mkfifo: bind('int mkfifo(const char *path, uint32_t mode)'),
  lseek: bind('int64_t lseek(int fd, int64_t offset, int whence)'),
  readProcess: bindAsync(
    'int64_t process_vm_readv(int pid, void *local, size_t locals, void *remote, size_t remotes, size_t flags)',
  ),
};

export interface Endpoint {
  address: string;
  port: number;
}

export type SocketOptions = Partial<Record<keyof typeof OPTIONS, number>>;

const ownNamespace = openSync('/proc/self/ns/net', 'r');

/**
 * Runs `action` in a network namespace. The action must be synchronous, since the whole thread enters the namespace.
 */
export function inNetworkNamespace<T>(namespaceFd: number, action: () => T): T {
  c.setns(namespaceFd, CLONE_NEWNET);
  try {
    return action();
  } finally {
    try {
      c.setns(ownNamespace, CLONE_NEWNET);
    } catch {
      // Whatever ran next would open its sockets within a guest's reach.
      process.abort();
    }
  }
}

export function bindSocket(type: keyof typeof SOCKET_TYPES, at: Endpoint, options: SocketOptions = {}): number {
  return prepare(c.socket(AF_INET, SOCKET_TYPES[type] | SOCK_NONBLOCK_CLOEXEC, 0), (fd) => {
    setOptions(fd, options);
    c.bind(fd, ...inetAddress(at));
    if (type === 'tcp') c.listen(fd, BACKLOG);
  });
}

/** Starts a connection without waiting. A failure shows on the first read. */
export function connectSocket(to: Endpoint, options: SocketOptions = {}, from?: Endpoint): number {
  return prepare(c.socket(AF_INET, SOCKET_TYPES.tcp | SOCK_NONBLOCK_CLOEXEC, 0), (fd) => {
    setOptions(fd, options);
    if (from) c.bind(fd, ...inetAddress(from));
    c.connect(fd, ...inetAddress(to));
  });
}

export function listenOnPath(path: string): number {
  return prepare(c.socket(AF_UNIX, SOCKET_TYPES.tcp | SOCK_NONBLOCK_CLOEXEC, 0), (fd) => {
    c.bind(fd, ...unixAddress(`${path}\0`));
    c.listen(fd, BACKLOG);
  });
}

/** Versions of Node disagree on the length of an abstract socket's address. */
export function connectToAbstract(name: string): number {
  return prepare(c.socket(AF_UNIX, SOCKET_TYPES.tcp | SOCK_NONBLOCK_CLOEXEC, 0), (fd) =>
    c.connect(fd, ...unixAddress(`\0${name}`)),
  );
}

/** This is five times as fast as /proc/PID/mem. It says whether all of `into` was filled. */
export async function readProcessMemory(pid: number, address: number, into: Buffer<ArrayBuffer>): Promise<boolean> {
  const [local, length] = [addressOf(into.buffer) + BigInt(into.byteOffset), BigInt(into.length)];
  const vectors = BigUint64Array.of(local, length, BigInt(address), length);
  const read = await c.readProcess(pid, vectors, 1, vectors.subarray(2), 1, 0);
  // C has only their addresses, so using both here keeps them alive for as long as the call runs.
  return read === into.length && read === Number(vectors[1]);
}

export function openTapDevice(name: string): number {
  return prepare(openSync('/dev/net/tun', 'r+'), (fd) => {
    const request = Buffer.alloc(40);
    request.write(name);
    request.writeUInt16LE(TAP_FLAGS, 16);
    c.ioctl(fd, TUNSETIFF, request);
  });
}

export function makeFifo(path: string): void {
  c.mkfifo(path, 0o600);
}

export function setNonBlocking(fd: number): void {
  c.fcntl(fd, F_SETFL, O_NONBLOCK);
}

/** Gives the offset of the next data or hole in a sparse file. It throws ENXIO when no data is left. */
export function seek(fd: number, from: number, to: keyof typeof SEEK): number {
  return c.lseek(fd, from, SEEK[to]);
}

function prepare(fd: number, setUp: (fd: number) => void): number {
  try {
    setUp(fd);
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

function setOptions(fd: number, options: SocketOptions): void {
  for (const [option, value] of Object.entries(options)) {
    const { level, name } = OPTIONS[option as keyof typeof OPTIONS];
    c.setsockopt(fd, level, name, Int32Array.of(value), 4);
  }
}

function inetAddress({ address, port }: Endpoint): [bytes: Buffer, length: number] {
  const bytes = Buffer.alloc(16);
  bytes.writeUInt16LE(AF_INET);
  bytes.writeUInt16BE(port, 2);
  bytes.set(address.split('.').map(Number), 4);
  return [bytes, bytes.length];
}

function unixAddress(path: string): [bytes: Buffer, length: number] {
  const bytes = Buffer.concat([Buffer.from([AF_UNIX, 0]), Buffer.from(path)]);
  return [bytes, bytes.length];
}
