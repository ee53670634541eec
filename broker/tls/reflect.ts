// @peculiar/x509 loads tsyringe, which throws unless these exist. Its services take no constructor arguments,
// so there is no metadata to look up.
for (const name of ['getMetadata', 'getOwnMetadata']) {
  if (!Reflect.has(Reflect, name)) Reflect.set(Reflect, name, () => undefined);
}
