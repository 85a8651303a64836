"""A mistake in a spec gets its file, line, column and a caret. In these specs, § marks where the caret belongs."""

import pytest

HEAD = "checkpoint: model\n"
MODEL = 'model: |\n  x = embedding("model.embed_tokens", 131, 64)\n'


def assert_points(compiler, marked, *phrases, **options):
    compiler.checkpoint()
    compiler.assert_points(marked, *phrases, **options)


@pytest.mark.parametrize(
    "text, phrase",
    [
        ("context: 64§: 3\n", "invalid YAML"),
        ("targets: [cpu\n§", "invalid YAML"),
        ("ignore: *§.bias\n", "invalid YAML"),
        ("# caf§\udcff\n", "invalid YAML"),
        ("config:\n\ta: 1\n  b§: 2\n", "a tab of indentation counts as one space"),
        ("§---\ncontext: 8\n", "one YAML document"),
        ("context: 8\n§context: 9\n", "'context' was already given on line 2"),
        ("context: §*size\n", "no anchor named 'size'"),
        ("§contxt: 8\n", "unknown key 'contxt'; did you mean 'context'?"),
        ("§Targets: cpu\n", "did you mean 'targets'?"),
        ("§bits: 4\n", "unknown key 'bits'"),
        ("extends: §lama\n", "unknown family 'lama'; did you mean 'llama'?"),
        ("extends: §absent.yaml\n", "cannot open absent.yaml"),
        ("extends: §./spec.yaml\n", "extends itself"),
        ("extends: §[llama]\n", "extends must be a single value, not a list"),
        ("context:§\n", "context has no value"),
        ("context: §0\n", "a positive number of tokens"),
        ("context: §1.5\n", "not '1.5'"),
        ("context: §32kb\n", "not '32kb'"),
        ("context: §1__024\n", "not '1__024'"),
        ("context: §99999999999999999999\n", "a positive number of tokens"),
        ("context: §2049\n", "a context of 2049 tokens is more than the model's limit of 2048"),
        ("batch: §0\n", "batch must be from 1 to 512 sequences, not '0'"),
        ("batch: §1k\n", "not '1k'"),
        ("targets: §{cpu: 1}\n", "not a mapping"),
        ("config: §[1]\n", "config must be a mapping, not a list"),
        ("config:\n  <<: §1\n", "what '<<' merges must be a mapping"),
        ("config:\n  rms_norm_eps: §!!str 1\n", "tags"),
        ("config:\n  §rms_norm_ep: 1\n", "never reads 'rms_norm_ep' from its config; did you mean 'rms_norm_eps'?"),
        ("config:\n  §rope_base: 1e6\n", "never reads 'rope_base'"),
        ("config:\n  mlp_bias: §no\n", "'mlp_bias' in the spec's config must be true or false, but is the string 'no'"),
        ("config:\n  max_position_embeddings: §4m\n", "but is the string '4m'"),
        ("config:\n  rms_norm_eps: §-.inf\n", "must be a finite number, but is -inf"),
        ("config:\n  hidden_act: §mish\n", "unknown activation 'mish'"),
        ("model: §[decoder, decoder]\n", "put '|'"),
        ("let:\n  §f(x): x\n", "belongs under 'layers'"),
        ("layers:\n  §f: x\n", "needs parameters"),
        ("layers:\n  f(x, §x): x\n", "two parameters named 'x'"),
        ("layers:\n  f(x, §1): x\n", "a parameter's name"),
        ("layers:\n  f(x): x\n  §f(y): y\n", "'f' was already defined on line 3"),
        ("let:\n  §a + b: 1\n", "expected a name"),
        ('let:\n  eps: §"\\0"\n', "zero byte"),
        ("ignore: " + "[" * 32 + "§" + "[" + "]" * 33 + "\n", "nests more than 32 deep"),
    ],
)
def test_yaml_and_keys(compiler, text, phrase):
    assert_points(compiler, HEAD + text, phrase)


@pytest.mark.parametrize(
    "text",
    [
        "let:\n  eps: 1 + §nope\n",
        "let:\n  eps: 1 +\n    2 * §nope\n",
        "let:\n  eps: '1 + §nope'\n",
        "let:\n  eps: '''a'' and §nope'\n",
        'let:\n  eps: "\\"a\\" and §nope"\n',
        'let:\n  eps: "a = 1\\n§nope"\n',
        "let:\n  eps: |\n    a = 1 # nope\n\n    a + §nope\n",
        "let:\n  eps: |- # nope\n    §nope\n",
        "let:\n  eps: >\n    1 +\n    §nope\n",
        "let:\n  eps: &nope §nope\n",
        "let:\n  eps: &anchor\n    §nope\n",
        "let:\n  other: &shared 1 + §nope\n  eps: *shared\n",
        "let: {other: 1, eps: §nope}\n",
        "# é😀\nlet:\n  eps: |\n    'é日本' and §nope\n",
        "let: {other: \"'é日本'\", eps: §nope}\n",
        "# one\u2028# two\x85\nlet:\n  eps: §nope\n",
        "let:\n\teps: |\n\t\t1 +\t§nope\n",
        "let:\n  eps: §nope",
    ],
)
def test_place_in_every_style_of_scalar(compiler, text):
    assert_points(compiler, HEAD + text, "unknown name 'nope'; did you mean 'rope'?")


@pytest.mark.parametrize("start, line_end", [("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize("text", ["§contxt: 1\n", HEAD + "let:\n  eps: |\n    a = 1\n    a + §nope\n"])
def test_place_however_the_file_was_saved(compiler, text, start, line_end):
    assert_points(compiler, text, "unknown", start=start, line_end=line_end)


@pytest.mark.parametrize(
    "line, phrase",
    [
        ("x +§", "unexpected end of line"),
        ("x * (x§", "unexpected end of text"),
        ("x §x", "unexpected name"),
        ("x * 1§__000", "unexpected name"),
        ("x§\xa0+ x", "no-break space"),
        ("x §@ x", "unexpected character '@'"),
        ("linear(x, §“a”, 8)", "unexpected character '“'"),
        ('linear(x, §"a, 8)', "no closing quote"),
        ("1 < 2 §< 3", "unexpected comparison"),
        ("y §= x", "the last line is the result"),
        ("§x\n  x", "nothing uses this value"),
        ("§1 = x\n  x", "only names"),
        ("a, b = §x\n  x", "must be a list of 2, but is a value of width 64"),
        ("§sliu(x)", "unknown name 'sliu'; did you mean 'silu'?"),
        ("§x(1)", "must be a function"),
        ("§normalize(x)", "normalize needs a value for 'eps'"),
        ("normalize(x, 1, §group=2)", "no parameter 'group'; did you mean 'groups'?"),
        ("normalize(x, 1, §eps=2)", "given 'eps' twice"),
        ("silu(x, §x)", "too many arguments for silu(x)"),
        ("linear(x, §3, 8)", "module must be a string, but is 3"),
        ('linear(x, "a", §0.5)', "width must be a whole number from 1 to 2097152, but is 0.5"),
        ("x if §x else x", "true or false"),
        ("§x.y", "must be a mapping"),
        ("[§x][1]", "a list of at least 2"),
        ("x * (1 // §0)", "a number to divide by"),
        ("x / §0", "a number to divide by"),
        ("x * §log(-1)", "must be a number"),
        ("x * 10 §** 1000", "a finite number"),
        ("x §+ [1, 2]", "cannot combine a value of width 64 with one of width 2"),
        ("x + §[]", "a width must be from 1"),
        ("§split(x, [60, 3])[0]", "the widths add up to 63, but the value has 64"),
        ("§split(x, [60, 5])[0]", "columns 60 to 65 lie outside"),
        ("§normalize(x, 1, 5)", "width 64 does not divide into 5 groups"),
        ("§normalize(x, -1)", "eps must not be negative"),
        ("§rope(x, x, x, 64)", "64 angles are too many"),
        ("§attend(x, x, x, 48, 1)", "not whole heads of 48"),
        ("ssm_scan(x, x, x, x, §x, x)", "computed from weights alone"),
        ('stack(§3, "layers", x)', "must be a layer type"),
        ('stack(silu §* 1025, "layers", x)', "at most 1024 layers"),
        ("§x", "must be logits of width 131, but is a value of width 64"),
        ("position §* range(131)", "do not depend on the tokens"),
        ('§linear(x, "head", 131)', "no tensor 'head.weight' of shape [131, 64]"),
        ('§embedding("model.embed_tokens", 100, 64)', "this embedding has 100 tokens, but an earlier one has 131"),
        ("x + §embedding('model.embed_tokens', 131, 8)", "should be [131, 8]; the checkpoint has [131, 64]"),
    ],
)
def test_language(compiler, line, phrase):
    assert_points(compiler, f"{HEAD}{MODEL}  {line}\n", phrase)


def test_comment_that_folding_would_extend(compiler):
    assert_points(compiler, HEAD + "let:\n  eps: >\n    1 §# one\n    + 1\n", "joins the next line to this comment")


def test_recursion(compiler):
    assert_points(compiler, HEAD + "let:\n  eps: a\n  a: §eps\n", "'eps' is defined in terms of itself")
    assert_points(compiler, HEAD + "layers:\n  decoder(x): §decoder(x)\n", "does a layer call itself?")


def test_cycle_of_extends(compiler):
    compiler.write("extends: ../spec.yaml\n", "other/base.yaml")
    result = compiler.build(compiler.write("extends: other/base.yaml\n")).failed("extends itself")
    assert result.err.startswith("other/base.yaml:1:10: error: ")


def test_target_in_a_spec(compiler):
    result = compiler.build(compiler.write(HEAD + "targets: [cpu, sm90]\n"), target=None).failed("did you mean 'sm_90'")
    assert result.err.startswith("spec.yaml:2:16: error: ")


def test_error_in_a_shipped_layer_names_the_call(compiler):
    compiler.checkpoint()
    result = compiler.build(compiler.write(f'{HEAD}{MODEL}  1 + rms_norm(x, "absent", 1)\n')).failed("'absent.weight'")
    assert result.err.startswith("models/layers/norms.yaml:")
    assert "\nspec.yaml:4:7: note: called from here\n" in result.err


@pytest.mark.parametrize("text", ["let:\n  epss: 1\n", "layers:\n  decodr(x): x\n"])
def test_definition_that_nothing_uses_is_pointed_out(compiler, text):
    compiler.checkpoint()
    warning = compiler.build(compiler.write(HEAD + text)).succeeded().err.split("\n")[0]
    assert warning.startswith("spec.yaml:3:3: warning: the model never uses")
    assert warning.endswith(("'eps'", "'decoder'"))


def in_eps(*lines):
    return "let:\n  eps: |\n" + "".join(f"    {line}\n" for line in lines)


BOMBS = {
    "parentheses": (in_eps("(" * 50000 + "1" + ")" * 50000), "nests too deep"),
    "long sum": (in_eps("1" + " + 1" * 50000), "nests more than 64 deep"),
    "doubling calls": ("layers:\n  f(n): f(n - 1) + f(n - 1) if n else 1\n" + in_eps("f(60)"), "too many steps"),
    "wide lists": (in_eps("[range(65536) for i in range(65536)]"), "too many steps"),
    "shared lists": (in_eps("a = 1", *["a = [a, a]"] * 60, "a == a"), "too many steps"),
    "deep lists": (in_eps("a = 1", *["a = [a]"] * 80000, "a == a"), "too many steps"),
    "repetition": ("schedule: decoder * 60000 * 60000\n", "a whole number from 0 to 1,"),
    "empty schedules": ("schedule: |\n  [[[[]] * 60000] * 60000] * 60000\n", "a whole number from 0 to 1,"),
    "constants": (in_eps("[range(4096) + 0 for i in range(65536)]"), "too many steps"),
    "operations": (in_eps("[[position + 1 for i in range(999)] for j in range(999)]"), "more than 262144 operations"),
    "chain": ("layers:\n  f(x, n): f(f(-x, n - 1), n - 1) if n else x\n" + in_eps("f(position, 17)"), "more than 8192"),
    "aliases": (
        "defaults:\n  a0: &a0 [1]\n" + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
        "with its aliases written out",
    ),
    "keys": ("defaults: {" + ", ".join(f"k{i}: 1" for i in range(90000)) + "}\n", "too large"),
    "file": ("#" * (1 << 20), "at most 1 MiB"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_spec_without_bounds(compiler, name):
    compiler.checkpoint()
    text, phrase = BOMBS[name]
    assert len(compiler.build(compiler.write(HEAD + text)).failed(phrase).err) < 2000


@pytest.mark.parametrize(
    "text, phrase",
    [
        ("", "names no checkpoint"),
        ("---\n# nothing\n", "names no checkpoint"),
        ("checkpoint: ''\n", "checkpoint has no value"),
        ("checkpoint: absent\n", "there is no checkpoint at absent"),
        ("checkpoint: spec.yaml\n", "not a checkpoint folder"),
        ("- checkpoint\n", "a spec must be a mapping, not a list"),
        ("some words\n", "a spec must be a mapping"),
        (HEAD.encode("utf-16").decode(errors="surrogateescape"), "UTF-8 text"),
    ],
)
def test_file_that_is_no_spec(compiler, text, phrase):
    compiler.build(compiler.write(text)).failed(phrase)
