"""`ingot build hf:...` against a hub on loopback."""

import fcntl
import json
import os
import pty
import resource
import shutil
import ssl
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hub_tools import CONFIG, FOLDER, INDEX, MODEL, WEIGHTS
from huggingface_hub import hf_hub_download, scan_cache_dir
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache
from mock_hub import COMMIT, REPOSITORY, MockHub, etag_of
from safetensors import deserialize

MULTIMODAL = MODEL.parents[1] / "qwen3.5/model"


def on_weights(hub, change, method="GET"):
    hub.tamper = lambda request, answer: (request.method, request.file) == (method, WEIGHTS) and change(answer)


def ranges(hub):
    return [r.headers.get("range") for r in hub.requests if (r.method, r.file) == ("GET", WEIGHTS)]


def shard(hub, names, apart=None):
    """Replaces the weights with an index and one file for each name. `apart` gives files for tensors by their start."""
    tensors = sorted(deserialize(hub.files.pop(WEIGHTS)), key=lambda entry: entry[0])
    files = {file: [entry for entry in tensors if entry[0].startswith(start)] for file, start in (apart or {}).items()}
    rest = [entry for entry in tensors if not entry[0].startswith(tuple((apart or {}).values()))]
    files |= {file: rest[i :: len(names)] for i, file in enumerate(names)}
    weight_map = {}
    for file, entries in files.items():
        header, data = {}, b""
        for name, tensor in entries:
            offsets = [len(data), len(data) + len(tensor["data"])]
            header[name] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": offsets}
            data += tensor["data"]
            weight_map[name] = file
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        hub.files[file] = len(text).to_bytes(8, "little") + text + data
    hub.files[INDEX] = json.dumps({"weight_map": weight_map}).encode()


# ---- What is fetched ----


def test_builds_a_model_from_only_the_files_it_reads(client, hub):
    hub.files[CONFIG] = (MODEL / CONFIG).read_bytes()
    hub.files |= {"generation_config.json": b"{}", "chat_template.jinja": b""}
    hub.files["additional_chat_templates/tool_use.jinja"] = b"{{ tools }}"
    wanted = dict(hub.files)
    hub.files |= {"README.md": b"#", "pytorch_model.bin": b"PK", INDEX: b"{}"}
    log = client.builds()
    assert client.snapshot() == wanted
    assert f"downloading {WEIGHTS}" in log and "\r" not in log
    assert subprocess.run([client.output, "info"], capture_output=True).returncode == 0


def test_builds_from_exactly_the_shards_of_the_index(client, hub):
    hub.files[CONFIG] = (MODEL / CONFIG).read_bytes()
    shard(hub, ["first.safetensors", "second #2.safetensors"])
    wanted = dict(hub.files)
    hub.files["consolidated.safetensors"] = b"unused"
    client.builds()
    assert client.snapshot() == wanted
    assert sorted(hub.downloads()) == sorted(wanted)


def test_an_unknown_architecture_is_refused_after_its_config_alone(client, hub):
    config = json.loads((MODEL / CONFIG).read_text()) | {"architectures": ["NewForCausalLM"]}
    hub.files |= {CONFIG: json.dumps(config).encode(), "tokenizer_config.json": b"{}"}
    for offline in "01":
        log = client.fails(HF_HUB_OFFLINE=offline)
        assert "unknown architecture 'NewForCausalLM'" in log and "docs/new-family.md" in log
    assert hub.downloads() == [CONFIG]

    (client.home / "new.yaml").write_text("extends: llama\narchitectures: NewForCausalLM")
    assert client.checks(INGOT_FAMILIES=client.home).stdout.split()[:2] == ["family", "new"]


def test_a_shard_of_towers_alone_is_not_needed(client, hub):
    hub.files |= {name: (MULTIMODAL / name).read_bytes() for name in (CONFIG, WEIGHTS)}
    hub.files["chat_template.json"] = json.dumps({"chat_template": "{{ messages }}"}).encode()
    shard(hub, ["mixed.safetensors"], {"tower.safetensors": "model.visual.blocks."})
    online = client.checks()
    assert "left out the towers" in online.stderr and "a template" in online.stdout
    assert set(hub.downloads()) == set(hub.files) - {"tower.safetensors"}

    shutil.rmtree(client.cache / FOLDER / ".no_exist" / COMMIT / "additional_chat_templates")
    (client.cache / FOLDER / ".no_exist" / COMMIT / "chat_template.jinja").unlink()
    assert client.checks(HF_HUB_OFFLINE=1).stdout == online.stdout
    assert client.checks(client.cache / FOLDER / "snapshots" / COMMIT).stdout == online.stdout


def test_an_ignored_shard_is_fetched_only_if_the_model_reads_it(client, hub):
    hub.files[CONFIG] = (MODEL / CONFIG).read_bytes()
    shard(hub, ["ends.safetensors"], {f"{layer}.safetensors": f"model.layers.{layer}." for layer in (0, 1)})
    spec, keys = client.home / "spec.yaml", "ignore: model.layers.*\nconfig: {num_hidden_layers: %d}\n"
    spec.write_text(keys % 1 + f"checkpoint: hf:{REPOSITORY}@main")
    client.checks(spec)
    assert set(hub.downloads()) == set(hub.files) - {"1.safetensors"}

    spec.write_text(keys % 2 + f"checkpoint: {client.cache / FOLDER / 'snapshots' / COMMIT}")
    assert "1.safetensors, but it is not there" in client.checks(spec, status=1).stderr


def test_an_adapter_comes_with_its_tokenizer_and_templates(client, hub):
    names = [
        "adapter_config",
        "tokenizer",
        "tokenizer_config",
        "special_tokens_map",
        "added_tokens",
        "generation_config",
    ]
    templates = ["chat_template", "additional_chat_templates/default", "additional_chat_templates/tool_use"]
    hub.files.clear()
    hub.files |= {f"{name}.json": b"{}" for name in names} | {f"{name}.jinja": b"" for name in templates}
    hub.files["adapter_model.safetensors"] = b"unread"
    command = [client.ingot, "check", MODEL, "--lora", f"it=hf:{REPOSITORY}"]
    subprocess.run(command, env=client.environment, capture_output=True, timeout=120)
    assert client.snapshot() == hub.files


def test_a_shard_may_lie_in_a_subfolder(client, hub):
    shard(hub, ["weights/bf16/only.safetensors"])
    client.run()
    assert client.snapshot() == hub.files


def test_a_revision_is_asked_for_once_and_then_pinned(client, hub):
    other = "2" * 40
    hub.commits[other] = hub.files | {"generation_config.json": b"{}"}
    hub.refs["refs/pr/7"] = other
    hub.tamper = lambda request, answer: hub.refs.update({"refs/pr/7": COMMIT})
    client.fetches(f"{REPOSITORY}@refs/pr/7")
    assert client.snapshot(other) == hub.commits[other]
    assert (client.cache / FOLDER / "refs/refs/pr/7").read_text() == other

    hub.requests.clear()
    client.fetches(f"{REPOSITORY}@{other}")
    assert not hub.requests


def test_a_terminal_gets_a_bar(client):
    screen, terminal = pty.openpty()
    subprocess.run(client.command(), env=client.environment, stderr=terminal, timeout=120)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    assert any(line.startswith(WEIGHTS) and "#] 100%" in line for line in shown.decode().split("\r"))


# ---- The cache ----


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HOME": "$HOME/${PLACE}s/$UNSET${", "PLACE": "model"}, "models/$UNSET${/hub"),
    ],
)
def test_the_environment_places_the_cache(client, hub, variables, folder):
    client.fetches(**variables)
    client.cache = client.home / folder
    assert client.snapshot() == hub.files


def test_reuses_what_huggingface_hub_downloaded(client, hub):
    for name in hub.files:
        hf_hub_download(REPOSITORY, name, cache_dir=client.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    client.fetches()
    client.fetches(HF_HUB_OFFLINE=1)
    assert not hub.downloads()


def test_huggingface_hub_reuses_what_ingot_downloaded(client, hub):
    client.fetches()
    hub.requests.clear()
    for offline in (True, False):
        options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False, "local_files_only": offline}
        assert Path(hf_hub_download(REPOSITORY, WEIGHTS, **options)).read_bytes() == hub.files[WEIGHTS]
    assert not hub.downloads()
    scan = scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [(entry.repo_id, entry.nb_files, list(entry.refs)) for entry in scan.repos] == [(REPOSITORY, 2, ["main"])]


def test_a_new_commit_downloads_only_what_changed(client, hub):
    client.fetches()
    newer = hub.refs["main"] = "2" * 40
    hub.commits[newer] = hub.files | {CONFIG: hub.files[CONFIG] + b"\n"}
    hub.requests.clear()
    client.fetches()
    assert hub.downloads() == [CONFIG]
    assert client.snapshot(newer) == hub.commits[newer]


def test_a_deleted_blob_is_fetched_again(client, hub):
    client.fetches()
    client.blob().unlink()
    client.fetches()
    assert client.snapshot() == hub.files


def test_waits_for_the_holder_of_the_lock_and_takes_its_download(client, hub):
    lock_path = client.cache / ".locks" / FOLDER / client.blob(".lock").name
    lock_path.parent.mkdir(parents=True)
    with open(lock_path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(client.command(), env=client.environment, stderr=subprocess.PIPE, text=True)
        assert any("waiting for another process" in line for line in process.stderr)
        client.blob().write_bytes(hub.files[WEIGHTS])
    process.communicate(timeout=120)
    assert client.snapshot() == hub.files
    assert WEIGHTS not in hub.downloads()


def test_offline_mode_asks_nothing(client, hub):
    assert "HF_HUB_OFFLINE is set" in client.fails(HF_HUB_OFFLINE="true")
    assert not hub.requests


def download_some(client, hub, *names):
    for name in CONFIG, WEIGHTS, *names:
        hf_hub_download(REPOSITORY, name, cache_dir=client.cache, endpoint=hub.url, token=False)


def test_a_snapshot_that_another_tool_left_incomplete_is_not_built(client, hub):
    names = ["tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja"]
    hub.files |= dict.fromkeys(names, b"{}")
    for count, name in enumerate(names):
        download_some(client, hub, *names[:count])
        assert f"the snapshot has no {name}" in client.fails(HF_HUB_OFFLINE=1)
    download_some(client, hub, *names)
    client.fetches(HF_HUB_OFFLINE=1)


def test_a_snapshot_is_complete_by_a_listing_or_its_gitattributes(client, hub):
    hub.files[".gitattributes"] = b"*.safetensors filter=lfs"
    download_some(client, hub, ".gitattributes")
    client.fetches(HF_HUB_OFFLINE=1)
    write_tree_cache(
        client.cache / FOLDER, COMMIT, dict.fromkeys([*hub.files, "added_tokens.json"], TreeCacheEntry(1, ""))
    )
    assert "no added_tokens.json, which the repository has" in client.fails(HF_HUB_OFFLINE=1)


def test_a_mirrors_bare_404_serves_offline_but_is_asked_again(client, hub):
    hub.tamper = lambda request, answer: answer.headers.pop("X-Error-Code", None)
    client.fetches()
    client.fetches(HF_HUB_OFFLINE=1)
    hub.files["added_tokens.json"] = b"{}"
    client.fetches()
    assert client.snapshot() == hub.files


def test_falls_back_to_a_complete_copy_when_the_hub_is_down(client, hub):
    client.fetches()
    hub.tamper = lambda request, answer: setattr(answer, "status", 503)
    assert "status 503; using the cached copy" in client.fetches()
    hub.shutdown()
    hub.server_close()
    assert "using the cached copy" in client.fetches()
    client.blob().unlink()
    log = client.fails()
    assert f"the connection to {hub.url} failed" in log and "cached copy" not in log


def test_a_failed_update_leaves_the_previous_snapshot_in_use(client, hub):
    client.fetches()
    hub.refs["main"] = "2" * 40
    hub.commits["2" * 40] = hub.files | {WEIGHTS: b"newer"}
    on_weights(hub, lambda answer: setattr(answer, "status", 403))
    assert "status 403" in client.fails()
    client.fetches(HF_HUB_OFFLINE=1)


# ---- Interrupted and damaged downloads ----


def test_resumes_a_connection_that_keeps_dropping(client, hub):
    step = len(hub.files[WEIGHTS]) // 8 + 1  # more drops than tries, had they not made progress
    on_weights(hub, lambda answer: setattr(answer, "drop_after", step))
    client.fetches()
    assert ranges(hub) == [None] + [f"bytes={i * step}-" for i in range(1, 8)]
    assert client.snapshot() == hub.files


def test_resumes_in_the_next_run(client, hub):
    on_weights(
        hub, lambda answer: vars(answer).update({"drop_after": 1000} if answer.status == 200 else {"status": 403})
    )
    client.fails()
    assert client.blob(".incomplete").stat().st_size == 1000 and WEIGHTS not in client.snapshot()
    hub.requests.clear()
    on_weights(hub, lambda answer: None)
    assert f"resuming {WEIGHTS} at 1.0 kB" in client.fetches()
    assert ranges(hub) == ["bytes=1000-"]
    assert client.snapshot() == hub.files and not client.blob(".incomplete").exists()


def leave_partial_file(client, content):
    client.blob().parent.mkdir(parents=True)
    client.blob(".incomplete").write_bytes(content)


def test_starts_over_if_the_server_cannot_resume(client, hub):
    leave_partial_file(client, hub.files[WEIGHTS][:1000])
    on_weights(hub, lambda answer: vars(answer).update(status=200, headers={}, body=hub.files[WEIGHTS]))
    client.fetches()
    assert ranges(hub) == ["bytes=1000-"]
    assert client.snapshot() == hub.files


@pytest.mark.parametrize("share", [0.5, 1, 2])
def test_starts_over_if_the_partial_file_is_damaged(client, hub, share):
    leave_partial_file(client, b"x" * int(share * len(hub.files[WEIGHTS])))
    client.fetches()
    assert client.snapshot() == hub.files


def test_refuses_another_range_than_it_asked_for(client, hub):
    leave_partial_file(client, hub.files[WEIGHTS][:1000])
    on_weights(hub, lambda answer: answer.headers.update({"Content-Range": "bytes 999-2000/2001"}))
    assert "another part of the file" in client.fails()


def test_accepts_a_server_that_gives_no_sizes(client, hub):
    hub.tamper = lambda request, answer: setattr(answer, "announce_size", False)
    client.fetches()
    assert client.snapshot() == hub.files


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda body: body[::-1], "its SHA-256 is"), (lambda body: body + b"!", "sends more than")]
)
def test_wrong_bytes_never_reach_the_snapshot(client, hub, damage, message):
    on_weights(hub, lambda answer: setattr(answer, "body", damage(answer.body)))
    assert message in client.fails()
    assert not client.blob().exists() and WEIGHTS not in client.snapshot()


def test_a_file_larger_than_the_disk_is_not_started(client, hub):
    on_weights(hub, lambda answer: answer.headers.update({"Content-Length": str(10**18)}), "HEAD")
    assert "not enough disk space: 1.0 EB needed" in client.fails()
    assert WEIGHTS not in hub.downloads()


def test_a_failed_write_is_reported_and_not_retried(client, hub):
    result = subprocess.run(
        client.command(),
        env=client.environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        restore_signals=False,  # SIGXFSZ stays ignored, so the write fails as on a full disk
    )
    assert result.returncode == 1 and f"cannot write {client.blob('.incomplete')}" in result.stderr
    assert ranges(hub) == [None]


@pytest.mark.parametrize("announce_size", [True, False])
@pytest.mark.parametrize("name", [CONFIG, "tokenizer.json", "chat_template.jinja"])
def test_a_small_file_that_was_altered_is_refused_and_not_kept(client, hub, name, announce_size):
    def alter(request, answer):
        answer.announce_size = announce_size
        if request.file == name:
            answer.body = answer.body.replace(b"e", b"E")

    hub.files.setdefault(name, b'{"version": "1.0"}')
    hub.tamper = alter
    assert f"{name}: its git hash is" in client.fails()
    assert not list(client.cache.glob(f"{FOLDER}/blobs/{etag_of(name, hub.files[name])}*"))
    hub.tamper = lambda request, answer: None
    client.fetches()
    assert client.snapshot() == hub.files


def test_a_small_file_that_was_altered_in_the_cache_is_refused(client, hub):
    client.fetches()
    blob = client.cache / FOLDER / "blobs" / etag_of(CONFIG, hub.files[CONFIG])
    blob.write_bytes(hub.files[CONFIG] + b" ")
    for offline in 0, 1:
        assert f"damaged or edited; remove {blob}" in client.fails(HF_HUB_OFFLINE=offline)
    blob.unlink()
    client.fetches()


# ---- Limits on requests ----


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("HEAD", {"Retry-After": "1"}),
        ("GET", {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": "1000"}),
    ],
)
def test_waits_as_long_as_the_hub_asks(client, hub, method, headers):
    times = []

    def limit(answer):
        times.append(time.monotonic())
        if len(times) == 1:
            vars(answer).update(status=429, headers=headers)

    on_weights(hub, limit, method)
    assert "waiting 2 s" in client.fetches()
    assert times[1] - times[0] >= 1 and client.snapshot() == hub.files


def test_does_not_wait_for_hours_or_with_a_copy_at_hand(client, hub):
    def limit(seconds):
        hub.tamper = lambda request, answer: vars(answer).update(status=429, headers={"Retry-After": seconds})

    limit("7200")
    assert "try again in 120 minutes" in client.fails()
    hub.tamper = lambda request, answer: None
    client.fetches()
    for seconds in "7200", "1000":
        limit(seconds)
        assert "status 429; using the cached copy" in client.fetches()


# ---- Tokens ----


def test_a_gated_model_needs_a_token_with_access(client, hub):
    hub.gate = "hf_secret"
    assert "gated: accept its terms on its page, and set HF_TOKEN" in client.fails()
    log = client.fails(HF_TOKEN="hf_other")
    assert "check that the token's account has access" in log and "hf_other" not in log
    client.fetches(HF_TOKEN="hf_secret", HUGGING_FACE_HUB_TOKEN="hf_other")


def test_reads_the_older_variable(client, hub):
    hub.gate = "hf_secret"
    client.fetches(HF_TOKEN="", HUGGING_FACE_HUB_TOKEN="hf_secret")


def test_reads_the_token_file(client, hub):
    hub.gate = "hf_secret"
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("\ufeffhf_secret\r\n")
    assert "gated" in client.fails(HF_TOKEN="hf_other")
    assert "gated" in client.fails(HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    client.fetches(HF_TOKEN=" ")


def test_the_token_does_not_follow_a_redirect_to_another_server(client, hub):
    with MockHub(hub.files) as storage:
        hub.gate, hub.storage = "hf_secret", storage
        on_weights(storage, lambda answer: setattr(answer, "drop_after", 1000 if answer.status == 200 else None))
        client.fetches(HF_TOKEN="hf_secret")
    assert ranges(storage) == [None, "bytes=1000-"]
    assert "hf_secret" not in repr(storage.requests)
    assert client.snapshot() == hub.files


def test_the_token_follows_a_redirect_within_the_hub(client, hub):
    def rename(request, answer):
        if request.path.startswith("/tiny/"):
            vars(answer).update(status=307, headers={"Location": f"/acme{request.path}"})

    hub.gate, hub.tamper = "hf_secret", rename
    client.fetches("tiny", HF_TOKEN="hf_secret")
    assert (client.cache / "models--tiny/snapshots" / COMMIT / WEIGHTS).read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize("separator", ["\r\n", "\n", "\r"])
def test_a_token_with_a_line_break_is_never_sent(client, hub, separator):
    log = client.fails(HF_TOKEN=f"hf_secret{separator}X-Injected:1")
    assert "the token in HF_TOKEN has a line break" in log and "hf_secret" not in log
    assert not hub.requests


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs the openssl command")
def test_https_needs_a_trusted_certificate_and_stays_https(client, hub):
    key, certificate = client.home / "key.pem", client.home / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes"]
    subject = ["-subj", "/CN=mock", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, *subject, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(hub.files, tls) as secure:
        client.environment["HF_ENDPOINT"] = secure.url
        assert "CURL_CA_BUNDLE names the certificates" in client.fails()
        secure.storage = hub
        assert "redirects from https to http" in client.fails(CURL_CA_BUNDLE=certificate)
        secure.storage = None
        client.fetches(SSL_CERT_FILE=certificate)
    assert not hub.requests


# ---- Refusals ----


@pytest.mark.parametrize(
    ("name", "removed", "message"),
    [
        ("acme/other", None, "no such repository at"),
        (f"{REPOSITORY}@v9", None, "no branch, tag or commit 'v9'"),
        (REPOSITORY, CONFIG, "the repository has no config.json"),
        (REPOSITORY, WEIGHTS, "has neither model.safetensors nor"),
    ],
)
def test_says_what_is_missing(client, hub, name, removed, message):
    hub.files.pop(removed, None)
    assert message in client.fails(name)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model.bin.index.json"])
def test_pickled_weights_are_named_and_not_downloaded(client, hub, name):
    hub.files[name] = hub.files.pop(WEIGHTS)
    log = client.fails()
    assert "pytorch_model.bin" in log and "save_pretrained" in log and hub.downloads() == [CONFIG]


def test_names_a_missing_shard(client, hub):
    shard(hub, ["a.safetensors", "b.safetensors"])
    del hub.files["b.safetensors"]
    assert "the repository has no b.safetensors" in client.fails()


@pytest.mark.parametrize(
    "name",
    [
        "",
        "a/b/c",
        "../tiny",
        "acme/..",
        "a--b/c",
        "a/b?c",
        "a/b@",
        "a/b@../../x",
        "a/b/",
        "a/b/../c.gguf",
        "a/b//c.gguf",
        "a//c.gguf",
        f"a/b/{'c' * 250}.gguf.gguf",
    ],
)
def test_refuses_a_malformed_name(client, hub, name):
    assert "not the name of a" in client.fails(name)
    assert not hub.requests


@pytest.mark.parametrize("name", ["../../../escaped", "a/../../escaped", "{home}/escaped", "escaped\0.x", "\x1b[2J"])
def test_refuses_a_shard_that_leaves_the_folder(client, hub, name):
    shard(hub, ["good.safetensors", name.format(home=client.home)])
    log = client.fails()
    assert "not a file inside the repository" in log and "\x1b" not in log
    assert hub.downloads() == [CONFIG, INDEX]
    assert not list(client.home.rglob("escaped*"))


@pytest.mark.parametrize("index", [b"{", b"[]", b'{"weight_map": {}}', b'{"weight_map": {"a": 1}}'])
def test_refuses_a_malformed_index(client, hub, index):
    del hub.files[WEIGHTS]
    hub.files[INDEX] = index
    assert INDEX in client.fails().splitlines()[-1]


@pytest.mark.parametrize(
    ("header", "message"),
    [("ETag", "cannot name a file"), ("X-Linked-Etag", "cannot name a file"), ("X-Repo-Commit", "is no commit hash")],
)
def test_refuses_a_header_that_leaves_the_folder(client, hub, header, message):
    hub.tamper = lambda request, answer: answer.headers.update({header: "../../escaped"})
    assert message in client.fails()
    assert not list(client.home.rglob("escaped*"))


@pytest.mark.parametrize(
    ("location", "message"), [(f"file://localhost{MODEL / WEIGHTS}", "other than http"), ("?again", "without end")]
)
def test_refuses_a_bad_redirect(client, hub, location, message):
    def redirect(request, answer):
        if request.method == "GET":
            vars(answer).update(status=302, headers={"Location": location})

    hub.tamper = redirect
    assert message in client.fails()
