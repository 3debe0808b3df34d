"""What `plan -f` makes of files as people save them, and of users' text in its Markdown."""

import io
import json
import sys

import pytest
from markdown_it import MarkdownIt

from rbln_controllers.cli import kubectl
from rbln_operator.commands import _documents as documents
from rbln_operator.commands._output import text
from rbln_operator.commands._plan.files import BadInput, objects_in
from rbln_operator.commands._plan.printing import Gist, markdown

KINDS = {"RBLNDriver": "rebellions.ai/v1alpha1"}
CLEAN = """\
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: atom
spec:
  version: "3.1.0"
"""
MEANT = {
    "apiVersion": "rebellions.ai/v1alpha1",
    "kind": "RBLNDriver",
    "metadata": {"name": "atom"},
    "spec": {"version": "3.1.0"},
}
OTHER = (
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {labels: {a: b, a: c}}\ndata: {when: 2027-13-45}\n"
)


def bomb(width, levels, leaf="x"):
    rows = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(levels))
    return f"{CLEAN}a0: &a0 {leaf}\n{''.join(rows)}"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(content):
        (tmp_path / "x.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return objects_in(["x.yaml"], KINDS)

    return of


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# 드라이버\n---\n{CLEAN}  # pinned\n...\n",
        f"---\n# Source: empty.yaml\n---\n{OTHER}---\n{CLEAN}---\n",
        json.dumps(MEANT, indent="\t"),
        json.dumps(
            {"kind": "List", "items": [{"kind": "RBLNDrivers", "apiVersion": "other/v1"}, MEANT]}
        ),
        CLEAN.replace('version: "3.1.0"', "<<: {version: old}\n  version: 3.1.0"),
        f"kind: List\nitems:\n- {{kind: A, a: &v 1, b: &v 3.1.0}}\n- {json.dumps(MEANT)}".replace(
            '"3.1.0"', "*v"
        ),
    ],
)
def test_an_ordinary_form_reads_as_the_clean_file(read, content):
    assert [each.fields for each in read(content)] == [MEANT]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("22:00", "22:00"),
        ("2027-01-01", "2027-01-01"),
        ("=", "="),
        ("3.10", 3.1),
        ("1e3", 1000),
        ("010", 8),
        ("y", True),
        ("off", False),
        ("~", None),
    ],
)
def test_a_bare_value_is_what_kubectl_would_send(read, written, value):
    [found] = read(CLEAN.replace('"3.1.0"', written))
    assert found.fields["spec"]["version"] == value


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN.replace("  name", "\tname"), 4, "cannot start any token"),
        (CLEAN.replace('0"', "0"), 7, "quoted scalar from line 6"),
        (CLEAN.replace("atom", "atom # é").encode("latin-1"), 4, "not UTF-8"),
        (CLEAN + "  version: x\n", 7, "version is given twice"),
        (CLEAN + OTHER, 7, "is a `---` missing"),
        (CLEAN.replace("RBLNDriver", "RblnDriver"), 2, "did you mean RBLNDriver?"),
        (CLEAN.replace("RBLNDriver", "RBLNDrivers"), 2, "did you mean RBLNDriver?"),
        (CLEAN.replace("RBLN", "\uff32\uff22\uff2c\uff2e"), 2, "there is no RBLNDriver in it"),
        (CLEAN.replace("alpha", "beta"), 1, "needs `apiVersion: rebellions.ai/v1alpha1`"),
        (CLEAN.replace("atom", "../Atom"), 4, "metadata.name must be"),
        (CLEAN.replace('"3.1.0"', "!!int x"), 6, "does not fit its tag"),
        (CLEAN.replace('"3.1.0"', "!!python/name:os.system"), 6, "constructor for the tag"),
        (CLEAN.replace('"3.1.0"', "1e999"), 1, "JSON lacks"),
        (CLEAN.replace('"3.1.0"', "{{ .Values.version }}"), 6, "unhashable key"),
        ("# values\ndriver: {version: 3.1.0}\n", 2, "has no kind"),
        (f"{OTHER}---\n- a list\n", 6, "not a Kubernetes object"),
        (OTHER, None, "there is no RBLNDriver in it"),
        ("", None, "there is no RBLNDriver in it"),
        pytest.param(bomb(10, 30), 14, "with its aliases expanded", id="many values"),
        pytest.param(bomb(10, 3, "x" * 10**5), 10, "with its aliases expanded", id="much text"),
        pytest.param(bomb(1, 200), 106, "nested more than 100", id="deep through aliases"),
        pytest.param("- " * 10**6, 1, "nested more than 100", id="deep"),
        (f"{CLEAN}a: &a [*a]\n", 7, "refers to itself"),
        pytest.param("{" * (2**24 + 1), None, "larger than 16 MiB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(read, content, line, cause):
    with pytest.raises(BadInput) as raised:
        read(content)
    [problem] = raised.value.problems
    assert (problem.file, problem.line, cause in problem.message) == ("x.yaml", line, True), problem


def test_many_documents_are_no_fault_but_their_aliases_add_up(read, monkeypatch):
    monkeypatch.setattr(documents, "_MOST_VALUES", 200)
    assert len(read(f"{CLEAN}---\n" * 100)) == 100
    assert len(read(bomb(10, 2))) == 1
    with pytest.raises(BadInput, match="aliases"):
        read(f"{bomb(10, 2)}---\n" * 2)


def test_a_folder_and_standard_input_are_read_and_no_file_twice(tmp_path, monkeypatch):
    for name, content in {"npu/a.YML": CLEAN, "README.md": "{", ".github/ci.yml": "{"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    piped = io.BytesIO(CLEAN.replace("atom", "piped").encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    found = objects_in([str(tmp_path), "-", str(tmp_path / "npu/a.YML")], KINDS)
    assert [each.name for each in found] == ["atom", "piped"]


def test_bad_input_needs_no_cluster_and_comes_in_the_form_asked_for(tmp_path, capsys):
    words = ["plan", "-f", str(tmp_path / "gone"), f"--kubeconfig={tmp_path / 'none'}", "-o"]
    assert kubectl([*words, "json"]) == 6
    out, err = capsys.readouterr()
    assert (json.loads(out)["outcome"], "gone: cannot read it" in err) == ("BadInput", True)
    assert kubectl([*words, "markdown"]) == 6
    assert capsys.readouterr().out.startswith("### Driver plan: bad input\n")


@pytest.mark.parametrize("copies", [1, 5000])
@pytest.mark.parametrize(
    "hostile",
    [
        "@all <img src=x> [a](http://b) **c** | #1",
        "`a` ```\n```\n/merge\n</details><script>",
        "````",
        "\\",
        "\x1b[2J \u202e" * 500,
    ],
)
def test_users_text_is_only_ever_code_and_the_comment_fits(hostile, copies):
    items = [hostile] * min(copies, 10**5 // len(hostile))
    lists = dict.fromkeys(("", "Blocked by", "Changes", "Notes"), items)
    page = markdown(Gist("blocked", lists), [text(each) for each in items])
    tokens = MarkdownIt().parse(page)
    leaves = [leaf for token in tokens for leaf in token.children or [token] if leaf.content]
    prose = {leaf.content.strip() for leaf in leaves if leaf.type not in ("code_inline", "fence")}
    folding = {"<details><summary>The whole plan</summary>", "</details>"}
    assert {each for each in prose if not each.startswith("and ")} == {
        *("Driver plan: blocked", "Blocked by", "Changes", "Notes"),
        *folding,
    }
    assert [token.type for token in tokens].count("fence") == 1
    assert (len(page) <= 65_536, page.replace("\n", "").isprintable()) == (True, True)
