// Preloaded into a process, it moves that one's clock by SHIFT_DAYS.
const shift = Number(process.env.SHIFT_DAYS) * 86_400_000;

globalThis.Date = new Proxy(Date, {
  construct: (Real, args, target) => Reflect.construct(Real, args.length > 0 ? args : [Real.now() + shift], target),
  get: (Real, key) => (key === 'now' ? () => Real.now() + shift : Real[key]),
});
