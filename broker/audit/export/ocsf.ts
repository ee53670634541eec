// Entries as events of the Open Cybersecurity Schema Framework, version 1.3.
import { type AuditEntry, describeEntry } from '../query/entry.ts';

/** The schema's host names leave out DNS names with "_", and IPv6 addresses. */
const HOSTNAME = /^(?!-)(?!.*(\.-|-\.|-$))[a-z\d-]+(\.[a-z\d-]+)*$/i;
const OTHER = 99;
const HTTP_ACTIVITIES = ['CONNECT', 'DELETE', 'GET', 'HEAD', 'OPTIONS', 'POST', 'PUT', 'TRACE'];
const STATUS = { unknown: 0, success: 1, failure: 2 };
const SEVERITY = { informational: 1, low: 2, medium: 3 };

interface Event {
  readonly class_uid: number;
  readonly activity_id: number;
  readonly [attribute: string]: unknown;
}

export function toOcsf(entry: AuditEntry): object {
  const { requestId, time, tenant, verdict, error, reason, findings, durationMs } = entry;
  const { policy, policyHash, rule, layer, secret, secretVersion, operations, approval, counts, details, vmm } = entry;
  const { effect, fields, taints, database, role, model, inputTokens, outputTokens, tokensEstimated } = entry;
  const { result, withheldSecret, subjectSecret, tainted, heldWrite } = entry;
  const event = eventOf(entry);
  const outcome = verdict === 'deny' ? 2 : 1;
  const plainSeverity = verdict === 'deny' ? SEVERITY.low : SEVERITY.informational;
  const all = {
    ...event,
    category_uid: Math.floor(event.class_uid / 1000),
    type_uid: 100 * event.class_uid + event.activity_id,
    time: Date.parse(time),
    duration: durationMs,
    severity_id: findings ? SEVERITY.medium : plainSeverity,
    status_id: statusOf(entry),
    status_code: error,
    status_detail: reason,
    message: describeEntry(entry),
    ...(verdict && { action_id: outcome, disposition_id: outcome }),
    metadata: {
      version: '1.3.0',
      uid: requestId,
      tenant_uid: tenant,
      product: { name: 'Outkey', vendor_name: 'Outkey' },
      profiles: verdict && ['security_control'],
    },
    unmapped: {
      host: entry.host,
      owner: entry.owner,
      subject: entry.subject,
      exitCode: entry.exitCode,
      policy,
      policyHash,
      rule,
      layer,
      secret,
      secretVersion,
      operations,
      approval,
      findings,
      counts,
      details,
      vmm,
      ...{ result, withheldSecret, subjectSecret, tainted, heldWrite },
      ...{ effect, fields, taints, database, role, model, inputTokens, outputTokens, tokensEstimated },
    },
  };
  // The schema has no nulls.
  return JSON.parse(JSON.stringify(all, (_, value: unknown) => value ?? undefined)) as object;
}

function statusOf({ outcome, result, error }: AuditEntry): number {
  if (outcome === 'unknown' || result === 'pending') return STATUS.unknown;
  if (error || result === 'rejected') return STATUS.failure;
  return result === 'unknown' ? STATUS.unknown : STATUS.success;
}

function eventOf(entry: AuditEntry): Event {
  const { kind, sandbox, method, scheme, host, port, path, status, verdict, action, actor, target } = entry;
  const hostname = HOSTNAME.test(host ?? '') ? host : undefined;
  const ends = { src_endpoint: { uid: sandbox }, dst_endpoint: { hostname, port, name: host ?? 'unknown' } };
  if (action) {
    const resources = [target ?? sandbox].flatMap((uid) => (uid ? { uid } : []));
    return {
      class_uid: 6003,
      activity_id: OTHER,
      activity_name: action,
      actor: { user: { name: actor } },
      api: { operation: action },
      src_endpoint: { name: actor },
      resources,
    };
  }
  if (kind === 'dns')
    return { class_uid: 4003, activity_id: 1, src_endpoint: ends.src_endpoint, query: hostname && { hostname } };
  const traffic = { bytes_out: entry.bytesSent, bytes_in: entry.bytesReceived };
  if (kind !== 'request') return { class_uid: 4001, activity_id: verdict === 'deny' ? 5 : 1, ...ends, traffic };
  const known = HTTP_ACTIVITIES.indexOf(method ?? '') + 1;
  return {
    class_uid: 4002,
    activity_id: known || OTHER,
    activity_name: known ? undefined : method,
    ...ends,
    traffic,
    http_request: {
      http_method: known ? method : undefined,
      uid: entry.vendorRequestId,
      url: { scheme, hostname, port, path: path ?? '/' },
    },
    http_response: { code: status ?? 0 },
  };
}
