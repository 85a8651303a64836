"""`hf:OWNER/NAME/FILE.gguf` against a hub on loopback."""

import struct

import pytest
from hub_tools import CONFIG, FOLDER, WEIGHTS
from mock_hub import COMMIT, REPOSITORY


def add_gguf(hub, stem, count=1):
    """Parts with a tensor each, of an architecture that no family has. Returns them by name."""

    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    def part(index):
        keys = [string("general.architecture") + struct.pack("<I", 8) + string("unheard_of")]
        keys += [string("general.name") + struct.pack("<I", 8) + string(stem)]
        split = {"split.no": index, "split.count": count, "split.tensors.count": count}
        keys += [string(key) + struct.pack("<IH", 2, number) for key, number in split.items()]
        tensor = string(f"t{index}") + struct.pack("<IQIQ", 1, 8, 0, 0)
        header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(keys)) + b"".join(keys) + tensor
        return header + bytes(-len(header) % 32 + 32)

    parts = {f"{stem}-{i + 1:05}-of-{count:05}.gguf" if count > 1 else f"{stem}.gguf": part(i) for i in range(count)}
    hub.files |= parts
    return parts


@pytest.mark.parametrize(("stem", "count"), [("tiny", 1), ("Q4_K_M/in folders/tiny", 3)])
def test_a_gguf_file_comes_with_all_its_parts_and_nothing_else(client, hub, stem, count):
    parts = add_gguf(hub, stem, count)
    add_gguf(hub, "other")
    source = f"{REPOSITORY}/{[*parts][-1]}"
    client.fetches(source)
    assert client.snapshot() == parts and hub.downloads() == [*parts]
    hub.requests.clear()
    client.fetches(source, HF_HUB_OFFLINE=1)
    first = next(iter(parts))
    (client.cache / FOLDER / "snapshots" / COMMIT / first).unlink()
    assert f"the snapshot has no {first}" in client.fails(source, HF_HUB_OFFLINE=1)
    assert not hub.requests


def test_a_gguf_file_of_a_revision(client, hub):
    add_gguf(hub, "tiny")
    hub.refs["refs/pr/7"], hub.commits["2" * 40] = "2" * 40, {"tiny.gguf": hub.files.pop("tiny.gguf")}
    client.fetches(f"{REPOSITORY}/tiny.gguf@refs/pr/7")
    assert client.snapshot("2" * 40) == hub.commits["2" * 40]


def test_names_a_missing_part(client, hub):
    first, second = add_gguf(hub, "tiny", 2)
    del hub.files[second]
    assert f"the repository has no {second}" in client.fails(f"{REPOSITORY}/{first}")


@pytest.mark.parametrize(
    ("file", "revision", "kept"), [("", "", []), ("", "", [CONFIG]), ("", f"@{COMMIT}", []), ("/wrong.gguf", "", [])]
)
def test_lists_the_gguf_files_to_choose_from(client, hub, file, revision, kept):
    for name in {CONFIG, WEIGHTS} - {*kept}:
        del hub.files[name]
    hub.files |= dict.fromkeys(["README.md", "\x1b[2J.gguf"], b"")
    firsts = [next(iter(parts)) for parts in (add_gguf(hub, "tiny-Q4_0"), add_gguf(hub, "F16/tiny", 2))]
    log = client.fails(REPOSITORY + file + revision)
    listed = [line for line in log.splitlines() if line.startswith("hf:")]
    assert listed == [f"hf:{REPOSITORY}/{name}{revision}" for name in firsts]
    assert "name one of its GGUF files" in log and hub.downloads() == kept


@pytest.mark.parametrize("listing", [b"", b"<html>", b'{"siblings": [1, {"rfilename": 2}]}'])
def test_a_mirror_need_not_list_files(client, hub, listing):
    del hub.files[CONFIG]
    add_gguf(hub, "tiny")
    hub.tamper = lambda request, answer: request.path.startswith("/api/") and setattr(answer, "body", listing)
    assert client.fails().endswith("the repository has no config.json\n")
