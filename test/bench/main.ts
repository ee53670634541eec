// `npm run bench -- [--json] [NAME…]`. It reports, and never fails on a figure: the ratios matter, not the times.
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { printJson, printTable, progress } from '../../clients/cli/output.ts';
import { audit } from './audit.ts';
import { decisions } from './decisions.ts';
import { lifecycle, scaling } from './lifecycle.ts';
import { start } from './start.ts';

const BENCHMARKS = { start, lifecycle, scaling, decisions, audit };

const { values, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true });
const unknown = positionals.find((name) => !(name in BENCHMARKS));
if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from ${Object.keys(BENCHMARKS).join(', ')}.`);

progress(`${cpus().length} cores of ${cpus()[0].model}, Node ${process.versions.node}, guests under QEMU's emulation`);
const rows = [];
for (const name of positionals.length > 0 ? positionals : Object.keys(BENCHMARKS)) {
  progress(`Measuring ${name}`);
  for await (const row of BENCHMARKS[name]()) {
    const ratio = row.baseline && row.value / row.baseline;
    const met = row.maxRatio ? ratio <= row.maxRatio : row.maxValue && row.value <= row.maxValue;
    progress(
      `  ${row.measure}: ${[row.value, row.baseline].filter(Boolean).map(Math.round).join(' beside ')} ${row.unit}`,
    );
    rows.push({ ...row, ratio, met });
  }
}

function target({ maxRatio, maxValue, unit, met }) {
  if (met === undefined) return '';
  return `at most ${maxRatio ? `${maxRatio}x` : `${maxValue} ${unit}`}: ${met ? 'met' : 'MISSED'}`;
}

if (values.json) rows.forEach((row) => printJson(row));
else {
  const amount = (value, unit) => (value === undefined ? '' : `${value.toFixed(0)} ${unit}`);
  printTable(
    ['MEASURE', 'MEDIAN', 'BESIDE', 'MEDIAN', 'RATIO', 'TARGET'],
    rows.map((row) => [
      row.measure,
      amount(row.value, row.unit),
      row.beside ?? '',
      amount(row.baseline, row.unit),
      row.ratio?.toFixed(2) ?? '',
      target(row),
    ]),
  );
}
