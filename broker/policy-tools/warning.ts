export interface Warning {
  readonly line: number | undefined;
  readonly message: string;
  readonly fix: string;
}
