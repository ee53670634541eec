// `npm run bench -- [--json] [NAME…]`. It reports, and never fails on a figure: the ratios matter, not the times.
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { printJson, printTable, progress } from '../../clients/cli/output.ts';
import { agent, repository } from './agents.ts';
import { audit } from './audit.ts';
import { auditPages } from './audit-pages.ts';
import { auditTenants } from './audit-tenants.ts';
import { churn } from './churn.ts';
import { cli, guest } from './commands.ts';
import { costs } from './costs.ts';
import { creation } from './creation.ts';
import { decisions } from './decisions.ts';
import { density } from './density.ts';
import { checkpoints, copies } from './disks.ts';
import { fleet } from './fleet.ts';
import { gvisor } from './gvisor.ts';
import { lifecycle, scaling } from './lifecycle.ts';
import { neighbours } from './neighbours.ts';
import { guards } from './proxy/guards.ts';
import { postgres } from './postgres.ts';
import { proxy } from './proxy/rows.ts';
import { release, setup } from './release.ts';
import { restart } from './restart.ts';
import { sandboxPages } from './sandbox-pages.ts';
import { start } from './start.ts';
import { subjects } from './subjects.ts';
import { usageTenants } from './usage-tenants.ts';

const BENCHMARKS = {
  creation,
  start,
  agent,
  repository,
  churn,
  density,
  lifecycle,
  scaling,
  checkpoints,
  copies,
  cli,
  guest,
  proxy,
  guards,
  postgres,
  decisions,
  costs,
  neighbours,
  release,
  setup,
  audit,
  auditPages,
  sandboxPages,
  auditTenants,
  usageTenants,
  subjects,
  restart,
  fleet,
  gvisor,
};

const { values, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true });
const unknown = positionals.find((name) => !(name in BENCHMARKS));
if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from ${Object.keys(BENCHMARKS).join(', ')}.`);

progress(
  `${cpus().length} cores of ${cpus()[0].model}, Node ${process.versions.node}, guests under QEMU's emulation unless stated`,
);
const rows = [];
for (const name of positionals.length > 0 ? positionals : Object.keys(BENCHMARKS)) {
  progress(`Measuring ${name}`);
  for await (const row of BENCHMARKS[name]()) {
    const ratio = row.baseline && row.value / row.baseline;
    const figures = [row.value, row.baseline].filter((value) => value !== undefined).map(rounded);
    progress(`  ${row.measure}: ${row.skipped ?? `${figures.join(' beside ')} ${row.unit}`}`);
    rows.push({ ...row, ratio, met: targetOf(row)?.met });
  }
}

/** A row has at most one target. `belowRatio` is missed by a tie. */
function targetOf({ value, baseline, unit, maxRatio, minRatio, belowRatio, maxValue, minValue }) {
  if (maxRatio !== undefined) return { text: `at most ${maxRatio}x`, met: value <= maxRatio * baseline };
  if (minRatio !== undefined) return { text: `at least ${minRatio}x`, met: value >= minRatio * baseline };
  if (belowRatio !== undefined) return { text: `below ${belowRatio}x`, met: value < belowRatio * baseline };
  if (maxValue !== undefined) return { text: `at most ${maxValue} ${unit}`, met: value <= maxValue };
  if (minValue !== undefined) return { text: `at least ${minValue} ${unit}`, met: value >= minValue };
  return undefined;
}

/** Three significant digits, and no whole unit lost. */
function rounded(value) {
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

if (values.json) rows.forEach((row) => printJson(row));
else {
  const amount = (value, unit) => (value === undefined ? '' : `${rounded(value)} ${unit}`);
  const verdict = (target) => target && `${target.text}: ${target.met ? 'met' : 'MISSED'}`;
  printTable(
    ['MEASURE', 'MEDIAN', 'BESIDE', 'MEDIAN', 'RATIO', 'TARGET'],
    rows.map((row) => [
      row.measure,
      amount(row.value, row.unit),
      row.beside ?? '',
      amount(row.baseline, row.unit),
      row.ratio?.toFixed(2) ?? '',
      row.skipped ?? verdict(targetOf(row)) ?? '',
    ]),
  );
}
