from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from uuid import uuid4

import pytest

import outkey as sdk
from support import DAEMON, control, eventually, ok, scripted

URL = "https://api.example.test/v1/mail"
ASKING = f"version: 1\nname: asking\nrules:\n  - ask: POST {URL}\n"
PERSONAL = """version: 1
name: personal
credentials:
  mail: { secret: mail, perSubject: true, inject: bearer }
rules:
  - { allow: 'https://api.example.test/**', credential: mail }
"""


def test_secrets_policies_and_guardrails(outkey):
    assert outkey.secrets.set("spare", "a-long-value", hosts=["a.test"]).hosts == ["a.test"]
    outkey.secrets.remove("spare")
    assert [secret.name for secret in outkey.secrets.list()] == ["api-key"]
    applied = outkey.policies.apply(ASKING)
    assert outkey.policies.get("asking").hash == applied.hash
    assert outkey.policies.explain("asking", "POST", URL, content="hi").verdict == "ask"
    assert outkey.policies.explain("asking", None, URL, git="fetch", when_tainted=["private"]).verdict == "deny"
    assert outkey.policies.in_force("asking").hash == applied.hash
    assert outkey.policies.limits("asking", subject="ada").limits == []
    outkey.policies.remove("asking")
    assert [policy.name for policy in outkey.policies.list()] == ["agent"]
    outkey.guardrails.set("version: 1\nname: rails\n")
    assert "rails" in outkey.guardrails.get().host
    outkey.guardrails.remove()


def test_access(sandbox):
    access = sandbox.access
    grant = access.grant({"allow": "https://a.test/"}, seconds=60, reason="a test")
    assert access.grants() == access.sources().grants == [grant]
    access.withdraw(grant.id)
    access.narrow("version: 1")
    assert access.revoke("why") == [sandbox.id]
    assert "why" in access.sources().revoked
    access.restore()
    assert access.policy()["name"] == "agent"


def test_approvals_are_answered_and_audited(outkey):
    since = datetime.now() - timedelta(minutes=5)
    with outkey.create(policy=sdk.PolicyText(ASKING), labels={"job": "mail"}) as sandbox, ThreadPoolExecutor() as pool:
        for answer, status in [(outkey.approvals.approve, 200), (outkey.approvals.deny, 403)]:
            reply = pool.submit(control, "fetch", sandbox=sandbox.id, url=URL, method="POST", body="hello")
            [held] = eventually(outkey.approvals.list)
            assert (held.sandbox, held.url, held.body) == (sandbox.id, URL, "hello")
            assert held.task.taints == []
            assert answer(held.id, note="seen").id == held.id
            assert reply.result()["status"] == status
            assert outkey.approvals.get(held.id).is_delivered

    mine = {"sandbox": sandbox.id, "labels": {"job": "mail"}, "since": since, "kinds": ["request", "dns"]}
    eventually(lambda: [entry.status for entry in outkey.audit.entries(**mine)] == [200, 403])
    page = outkey.audit.page(limit=1, **mine)
    assert page.entries[0].verdict == "deny"
    assert outkey.audit.page(limit=1, before=page.next, **mine).entries[0].verdict == "allow"
    assert outkey.audit.get(page.entries[0].request_id) == page.entries[0]
    assert outkey.policies.suggest(page.entries[0].request_id).offers == []
    assert outkey.audit.summary(sandbox=sandbox.id).totals.denied == 1
    actions = [entry.action for entry in outkey.audit.entries(sandbox=sandbox.id, kinds=["lifecycle", "admin"])]
    assert "sandbox.create" in actions
    assert outkey.audit.page(secret="api-kee").unknown.name == "api-kee"
    with outkey.audit.export(since=since) as chunks:
        assert page.entries[0].request_id.encode() in b"".join(chunks)
    assert "PUBLIC KEY" in outkey.audit.public_key()
    assert outkey.audit.verify().problems == []


def test_taints_and_held_writes(outkey):
    policy = sdk.PolicyText(f"version: 1\nname: tainting\nrules: [{{ allow: '{URL}', taint: private }}]")
    with outkey.create(policy=policy) as sandbox:
        sandbox.checkpoint("clean")
        control("fetch", sandbox=sandbox.id, url=URL, method="POST")
        assert [(taint.name, taint.source) for taint in sandbox.access.taints()] == [("private", sandbox.id)]
        rollback = sandbox.rollback("clean")
        assert (rollback.taints, [write.status for write in rollback.writes]) == (["private"], [200])
        sandbox.access.untaint("private", reason="It was public.")
        [branch] = sandbox.branch(hold_writes=True)
        with branch:
            assert (branch.info.taints, branch.info.holds_writes) == ([], True)
            assert branch.promote() == 0
            assert not branch.refresh().holds_writes


def test_subjects(outkey):
    ada = "org/ada é?"
    outkey.policies.apply(PERSONAL)
    assert [each.state for each in outkey.subjects.credentials(ada, policy="personal")] == ["missing"]
    for name in ("mail", "spare"):
        assert outkey.secrets.set(name, "a-long-value", subject=ada).subject == ada
    outkey.secrets.remove("spare", subject=ada)
    assert [(each.subject, each.secrets) for each in outkey.subjects.list()] == [(ada, 1)]
    with outkey.create(policy="personal", subject=ada) as sandbox:
        assert outkey.subjects.revoke(ada, "why") == [sandbox.id]
        outkey.subjects.restore(ada)
    assert outkey.subjects.remove(ada).secrets == ["mail"]
    outkey.policies.remove("personal")


def test_consents(outkey):
    consents, wanted = outkey.consents, {"policy": "agent", "credential": "none"}
    with pytest.raises(sdk.InvalidInputError, match="none"):
        consents.start(**wanted, redirect_url="https://a.test/", replace=True)
    with pytest.raises(sdk.InvalidInputError, match="none"):
        consents.start_device(**wanted)
    with pytest.raises(sdk.NotFoundError):
        consents.finish("/?state=none", subject="ada")
    now = datetime.now(timezone.utc)
    started = sdk.models.StartedDeviceConsent(id="none", url="", user_code="", interval_seconds=0, expires_at=now)
    with pytest.raises(sdk.NotFoundError):
        consents.wait_for_device(started)


def test_a_device_consent_is_polled_until_it_connects(connect):
    started = {"id": "c", "url": "u", "userCode": "AB", "intervalSeconds": 0, "expiresAt": "2030-01-01T00:00:00.000Z"}
    connected = {"state": "connected", "policy": "p", "credential": "c", "secret": "s", "version": 1, "account": "ada"}
    with scripted(ok(started), ok({"state": "pending", "intervalSeconds": 0}), ok(connected)) as (url, _):
        consents = connect(url=url).consents
        assert consents.wait_for_device(consents.start_device(policy="p", credential="c")).account == "ada"


def test_a_token_has_its_role_until_it_is_revoked(outkey, connect):
    issued = outkey.tokens.create("ci", role="operator", policies=["agent"], seconds=600)
    assert issued.token not in repr(issued)
    outkey.tokens.confirm(issued.id)
    assert issued.id in [token.id for token in outkey.tokens.list()]
    remote = connect(url=DAEMON.url, token=issued.token)
    sandbox = remote.create(policy="agent")
    with pytest.raises(sdk.TimedOutError):
        sandbox.exec("sleep 1000", timeout=0.2)
    with pytest.raises(sdk.PermissionDeniedError):
        remote.secrets.list()
    assert [info.id for info in outkey.tokens.revoke(issued.id).sandboxes] == [sandbox.id]
    with pytest.raises(sdk.UnauthenticatedError):
        remote.list()
    outkey.get(sandbox.id).remove()


def test_templates(outkey):
    heard = []
    setup = ["echo one", sdk.BuildStep(["whoami"], user="root")]
    assert outkey.templates.build("tools", setup=setup, on_progress=heard.append).name == "tools"
    assert {"one\n", "root\n"} <= {line.text for line in heard}
    with pytest.raises(sdk.OutkeyError, match="command 1 exited with 1"):
        outkey.templates.build("broken", setup="false")
    with pytest.raises(sdk.InvalidInputError):
        outkey.templates.build_from_dockerfile(bytes(1024))
    outkey.templates.share("tools")
    assert [(each.name, each.shared) for each in outkey.templates.list()] == [("tools", True)]
    outkey.templates.remove("tools")


def test_tenants_and_usage(outkey, connect):
    # A removed tenant's name cannot be used again.
    tenants, name = outkey.tenants, uuid4().hex
    tenants.create(name, sandboxes=0, max_seconds=3600)
    inside = connect(tenant=name)
    with pytest.raises(sdk.OverQuotaError):
        inside.create()
    changed = tenants.set(name, sandboxes=None, memory_mib=4096)
    assert (changed.quotas.sandboxes, changed.quotas.memory_mib, changed.lifetimes.max_seconds) == (None, 4096, 3600)
    inside.create(labels={"team": "red"})
    assert "red" in [row.key for row in outkey.usage.report(by="label:team", since=datetime.now()).usage]
    assert "outkey_usage_requests" in outkey.usage.metrics()
    assert tenants.suspend(name, reason="unpaid").suspended == "unpaid"
    tenants.resume(name)
    assert tenants.get(name).holds.sandboxes == 1
    tenants.remove(name, force=True)
    assert [tenant.name for tenant in tenants.list()] == ["default"]


def test_the_host(outkey):
    host, nodes = outkey.host, outkey.nodes
    assert host.health().version
    assert host.compare_config() == host.reload()
    assert host.save_all() == []
    assert "# TYPE" in host.metrics()
    # A daemon that runs from its source may have no console.
    with suppress(sdk.NotSetUpError):
        assert host.console_link().url.startswith("http://127.0.0.1:")
    for call in (lambda _: nodes.list(), nodes.drain, nodes.undrain, nodes.remove):
        with pytest.raises(sdk.ConflictError, match="fleet"):
            call("a")
    # The harness owns this daemon, which therefore keeps running.
    host.shut_down()
