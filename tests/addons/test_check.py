"""`python -m safelosses check`."""

import json
import re
import sys
import textwrap

import pytest

from safelosses import __main__ as command_line
from tests.patching.support import HOMES


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Writes files into a project. Returns the exit status, and the lines without their notes.

    It hides any real Addons, on which tests/patching/check_installed.py runs the command.
    """
    monkeypatch.setitem(sys.modules, "tensorflow_addons", None)

    def run(files, path="."):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(textwrap.dedent(text).lstrip("\n").encode("latin-1"))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["safelosses", "check", path])
        with pytest.raises(SystemExit) as stop:
            command_line.main()
        run.printed = "".join(capsys.readouterr())
        lines = re.findall(r"^(?:\./)?(\S+\.(?:py|ipynb)\b.*)", run.printed, re.M)
        return stop.value.code, [re.sub(r"\. .*|(?<=not read).*", "", line) for line in lines]

    return run


def notebook(*cells):
    """A cell that is given as text is code."""
    as_code = [{"cell_type": "code", "source": str(cell).splitlines(True)} for cell in cells]
    return json.dumps({"cells": [c if isinstance(c, dict) else a for c, a in zip(cells, as_code)]})


def test_it_follows_aliases_and_runs_nothing(check):
    program = """
        # coding: latin-1
        import tensorflow_addons as tfa, importlib
        import tensorflow_addons.text.crf
        from tensorflow_addons.optimizers import LAMB as Large
        from tensorflow_addons import image
        raise SystemExit("é: tfa.image.rotate")
        losses = tfa.losses
        losses.giou_loss(tfa.seq2seq.SequenceLoss.from_config({}), tfa.__version__, tfa.__file__)
        tensorflow_addons.text.crf.crf_decode
        Large(image.rotate(x).shape)
        getattr(tfa.layers.normalizations, "InstanceNormalization"), getattr(tfa.metrics, name)
        importlib.import_module("tensorflow_addons.seq2seq").BasicDecoder
        from tensorflow_addons.metrics import *
        RSquare()
    """
    status, lines = check({"a.py": program})
    assert status == 2
    assert lines == [
        "a.py:4: missing: tfa.optimizers.LAMB",
        "a.py:8: covered: tfa.__version__",
        "a.py:8: differs: tfa.losses.giou_loss",
        "a.py:8: differs: tfa.seq2seq.SequenceLoss",
        "a.py:9: covered: tfa.text.crf.crf_decode",
        "a.py:10: missing: tfa.image.rotate",
        "a.py:10: missing: tfa.optimizers.LAMB",
        "a.py:11: missing: tfa.layers.normalizations.InstanceNormalization",
        "a.py:11: unknown: tfa.metrics.*",
        "a.py:12: missing: tfa.seq2seq.BasicDecoder",
        "a.py:13: unknown: tfa.metrics.*",
        "a.py:14: missing: tfa.metrics.RSquare",
    ]
    assert re.search(r"LAMB.*`keras.optimizers.Lamb`", check.printed)
    assert re.search(r"InstanceNormalization.*groups=-1", check.printed)
    assert check.printed.endswith("covered: 2, differs: 2, missing: 5, unknown: 1, not read: 0\n")


def test_a_name_that_is_bound_again_is_not_addons(check):
    program = """
        def early():
            return tfa.losses.pinball_loss
        try:
            import tensorflow_addons as tfa
        except ImportError:
            tfa = None
        from tensorflow_addons import text, image
        from .tensorflow_addons import layers
        lowered = [text.lower() for text in texts], lambda image: image.shape, layers.Dense
        def read(text):
            image = load(text.strip())
            return image.shape
        decode = lambda: text.crf_decode
        for image in images:
            image.shape
    """
    expected = ["a.py:2: covered: tfa.losses.pinball_loss", "a.py:13: covered: tfa.text.crf_decode"]
    assert check({"a.py": program}, "a.py") == (0, expected)


def test_it_reads_notebooks_without_their_magics(check):
    cells = [
        {"cell_type": "markdown", "source": "tfa.image.rotate"},
        "!pip install it's \\\n  here\nimport tensorflow_addons as tfa\ntfa.image?",
        "%%bash\npip install tensorflow_addons",
        "print 'Python 2'",
        "%%time\nif x:\n  out = !ls\n  %cd ..\ny = (7\n  % tfa.losses.npairs_loss)",
    ]
    expected = ["a.ipynb:cell 4: not read", "a.ipynb:cell 5:6: covered: tfa.losses.npairs_loss"]
    assert check({"a.ipynb": notebook(*cells)}) == (2, expected)


def test_it_goes_on_after_a_bad_file_and_skips_what_is_installed(check):
    missing = "from tensorflow_addons.image import rotate"
    skipped = ["env/a.py", ".ipynb_checkpoints/a.py", "lib/site-packages/a.py", "a.txt"]
    files = {"a.ipynb": "[]", "b.py": "print 'a'", "c.py": "\0", "src/d.py": missing}
    status, lines = check({**files, "env/pyvenv.cfg": "", **dict.fromkeys(skipped, missing)})
    unread = [f"{name}: not read" for name in ("a.ipynb", "b.py", "c.py")]
    assert (status, lines) == (2, [*unread, "src/d.py:1: missing: tfa.image.rotate"])


def test_every_loss_is_covered(check):
    imports = [
        f"from tensorflow_addons.{module} import {name}"
        for module, names in HOMES.items()
        for name in names.split()
    ]
    status, lines = check({"a.py": "\n".join(imports)})
    assert (status, len(lines)) == (0, len(imports))


IMPORT = "import tensorflow_addons as addons\n"
IMAGE = "from tensorflow_addons import image\n"
FOLLOWED = {
    "writefile": {"a.ipynb": notebook(f"%%writefile -a src/b.py\n{IMAGE}image.rotate")},
    "written, then imported": {
        "a.ipynb": notebook(f"%%writefile b.py\n{IMAGE}", "import b\nb.image.rotate")
    },
    "time": {"a.ipynb": notebook(IMAGE, "if x:\r\n  %time y = image.rotate(x)\r\n")},
    "time, assigned": {"a.ipynb": notebook(IMAGE, "y = %timeit image.rotate(x)")},
    "time of a cell": {"a.ipynb": notebook(IMAGE, "%%timeit y = image.rotate(x)\ny")},
    "a function above the import": {"a.ipynb": notebook("def f(): image.rotate", IMAGE)},
    "a cell above the import": {"a.ipynb": notebook("  image.rotate", "pip install a", IMAGE)},
    "run": {"a.ipynb": notebook("%run b.py", "image.rotate"), "b.py": IMAGE},
    "a script that is started": {"a.ipynb": notebook("!python ./b.py"), "b.py": "tfa.image.rotate"},
    "from another file": {"a.py": "from b import addons\naddons.image.rotate", "b.py": IMPORT},
    "through two files": {
        "a.py": "from lib import *\nops.rotate",
        "lib/__init__.py": "from . import common\nops = common.addons.image",
        "lib/common.py": IMPORT,
    },
    "from a file not given": {"a.py": "from elsewhere import tfa as a\na.image.rotate"},
    "global": {"a.py": f"addons = None\ndef f():\n global addons\n {IMPORT}addons.image.rotate"},
    "a later meaning": {"a.py": f"{IMAGE}def f(): image.rotate\nf()\nimage = None"},
    "either branch": {"a.py": f"{IMPORT}if x: m = addons.image\nelse: m = np\nm.rotate"},
    "getattr with a default": {"a.py": f"{IMAGE}getattr(image, 'rotate', None)"},
    "an annotation": {"a.py": f"{IMAGE}def f() -> image.rotate: pass"},
    "a dotted string": {"a.py": "locate('tensorflow_addons.image.rotate')"},
}


@pytest.mark.parametrize("files", FOLLOWED.values(), ids=list(FOLLOWED))
@pytest.mark.parametrize("alone", [False, True], ids=["folder", "file"])
def test_it_follows_a_name(check, files, alone):
    status, lines = check(files, min(files) if alone else ".")
    assert [line.partition(": ")[2] for line in lines] == ["missing: tfa.image.rotate"]
    assert status == 1


@pytest.mark.parametrize(
    "code",
    [
        "augment(image)",
        "self.ops = image",
        "ops, n = image, 3",
        "def f(ops=image): pass",
        "def f(): return image",
        "class A: ops = image",
        "image.__dict__[name]",
        "getattr(image, name, None)",
        "eval(name)",
        "importlib.import_module(f'tensorflow_addons.{name}')",
        "%timeit -n 3 image.rotate(x)",
        "%%script python\nimport tensorflow_addons as other",
    ],
)
def test_what_it_cannot_follow_is_unknown(check, code):
    status, (line,) = check({"a.ipynb": notebook(IMAGE, code)})
    assert status == 2
    assert line.startswith("a.ipynb:cell 2:1: unknown: tfa.")


def test_an_ordinary_program_is_cleared(check):
    program = '''
        """Needs Addons>mish no longer."""
        try:
            import tensorflow_addons as tfa
        except ImportError:
            print("Could not import tensorflow_addons")
        if tfa and tfa is not None:
            load(custom_objects={"Addons>PinballLoss": None})
    '''
    assert check({"a.py": program}) == (0, ['a.py:7: covered: "Addons>PinballLoss"'])
    assert re.search(r"gets Keras [23].*\nIt gets the stand-in.* install`", check.printed)


def test_a_registered_name_that_is_missing(check):
    assert check({"a.py": 'Dense(1, "Addons>mish")'}) == (1, ['a.py:1: missing: "Addons>mish"'])
    assert "keras.activations.mish" in check.printed


def test_a_linked_folder_is_read_once(check, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "link").symlink_to(tmp_path)  # Which holds `project` too.
    found = check({"lib/a.py": "tfa.image.rotate"}, "project")
    assert found == (1, ["project/link/lib/a.py:1: missing: tfa.image.rotate"])


@pytest.mark.parametrize("path", [".", "absent"])
def test_no_file_at_all_is_an_error(check, path):
    assert check({"a.txt": ""}, path) == (2, [])
    assert "there is no" in check.printed


PAST_A_LIMIT = {
    "long": ("a.py", "#" * 1_000_001, "1,000,000 bytes"),
    "long cells": ("a.ipynb", notebook(*["#" * 600_000] * 2), "1,000,000 characters"),
    "a sum": ("a.py", "1+" * 300 + "1", "200 levels"),
    "a sum past the parser": ("a.py", "1+" * 499_000 + "1", "200 levels"),
    "signs": ("a.py", "-" * 100_000 + "1", "200 levels"),
    "deep JSON": ("a.ipynb", "[" * 100_000, "Error"),
}


@pytest.mark.parametrize(("name", "text", "why"), PAST_A_LIMIT.values(), ids=list(PAST_A_LIMIT))
def test_a_file_past_a_limit_is_not_read(check, name, text, why):
    assert check({name: text}) == (2, [f"{name}: not read"])
    assert why in check.printed


def test_a_file_within_the_limit_on_depth_is_read(check):
    program = "if a: pass\n" + "elif a: pass\n" * 190 + "else: tfa.image.rotate"
    assert check({"a.py": program}) == (1, ["a.py:192: missing: tfa.image.rotate"])


@pytest.mark.parametrize(
    "name", ["GIoULoss", "giou_loss", "SigmoidFocalCrossEntropy", "sigmoid_focal_crossentropy"]
)
def test_giou_and_focal_differ(check, name):
    assert check({"a.py": f"tfa.losses.{name}"}) == (0, [f"a.py:1: differs: tfa.losses.{name}"])


def test_focal_differs_only_for_its_logits_and_the_report_says_what_it_looks_at(check):
    check({"a.py": "tfa.losses.SigmoidFocalCrossEntropy"})
    assert "Entropy. Behind a softmax or sigmoid output, it uses the logits.\n" in check.printed
    assert "This looks at names alone" in check.printed
