// pg exports its SCRAM client, and @types/pg does not describe it.
declare module 'pg/lib/crypto/sasl.js' {
  import type { Socket } from 'node:net';

  interface Session {
    readonly mechanism: string;
    /** The next message to send. */
    readonly response: string;
  }

  const sasl: {
    /** `stream` is the TLS socket to bind the login to. */
    startSession(mechanisms: readonly string[], stream: Socket, maxIterations: number): Session;
    continueSession(session: Session, password: string, serverFirst: string, stream: Socket): Promise<void>;
    /** Throws unless the server's signature shows that it knows the role's verifier. */
    finalizeSession(session: Session, serverFinal: string): void;
  };
  export default sasl;
}
