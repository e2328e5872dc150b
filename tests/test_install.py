"""make install and make uninstall, and the man pages and completions that they bring."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import BUILD, TIME_LIMIT, TOP, Runner
from tests.vm.debian import output

release = pytest.mark.builds("release")
VERSION = (TOP / "VERSION").read_text().strip()
OPTION = re.compile(r"--[a-z][-a-z]*")
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")


def make(*args: object) -> str:
    return output("make", "-sC", TOP, f"BUILD={BUILD}", *map(str, args))


def files(root: Path) -> set[str]:
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def help_of(*command: str) -> str:
    return output(BUILD / "greenboost", *command, "--help")


def commands() -> list[str]:
    return re.findall(r"^  (\w+)  ", help_of(), re.MULTILINE)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("prefix")
    make(f"PREFIX={path}", "install")
    for name in ("model.gguf", "modules/file"):
        (path / "work" / name).parent.mkdir(exist_ok=True)
        (path / "work" / name).touch()
    return path


@release
@pytest.mark.parametrize("libdir", ["/opt/g b/lib", "/opt/g b/lib/greenboost", "/srv/lib64"])
def test_a_staged_tree_works_wherever_it_is_moved(run: Runner, libdir: str) -> None:
    staged, moved = run.home / "staged", run.home / "moved"
    paths = ["PREFIX=/opt/g b", f"LIBDIR={libdir}"]
    mask = os.umask(0o077)
    try:
        for _ in range(2):
            make(f"DESTDIR={staged}", *paths, "install")
    finally:
        os.umask(mask)
    assert [path for path in staged.rglob("*") if not path.stat().st_mode & 0o004] == []
    staged.rename(moved)
    assert [name for name in files(moved) if bytes(staged) in (moved / name).read_bytes()] == []

    maps = run(moved / "opt/g b/bin/greenboost", "run", "cat", "/proc/self/maps", shim=False)
    assert f"{moved}{libdir}/libgreenboost_cuda.so" in maps.ok().stdout
    make(f"DESTDIR={moved}", *paths, "uninstall")
    assert files(moved) == set()


@pytest.mark.parametrize("target", ["install", "uninstall", "install-dkms"])
@pytest.mark.parametrize(
    ("setting", "words"),
    [("PREFIX=~/.local", "must start with /"), ("LIBDIR=/a&b", "LIBDIR cannot contain &")],
)
def test_a_path_that_cannot_work(tmp_path: Path, target: str, setting: str, words: str) -> None:
    with pytest.raises(RuntimeError, match=words):
        make(f"DESTDIR={tmp_path}/", setting, target)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "order", [("uninstall", "uninstall-dkms"), ("uninstall-dkms", "uninstall")]
)
def test_the_udev_rule_goes_with_its_last_user(tmp_path: Path, order: tuple[str, str]) -> None:
    make(f"DESTDIR={tmp_path}", "install", "install-dkms", order[0])
    assert "usr/local/lib/udev/rules.d/60-greenboost.rules" in files(tmp_path)
    make(f"DESTDIR={tmp_path}", order[1])
    assert files(tmp_path) == set()


def test_the_installed_manual_has_what_it_links_to(prefix: Path) -> None:
    pages = (prefix / "share/doc/greenboost").rglob("*.md")
    linked = [
        page.parent / path
        for page in pages
        for path in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    ]
    assert linked
    assert [path for path in linked if not path.exists()] == []


def test_what_is_in_use_is_not_uninstalled(tmp_path: Path) -> None:
    make(f"DESTDIR={tmp_path}", "install")
    installed = files(tmp_path)
    dropin = tmp_path / "etc/systemd/system/ollama.service.d/greenboost.conf"
    link = tmp_path / "etc/systemd/system/sleep.target.requires/greenboost-swap-sleep.service"
    dropin.parent.mkdir(parents=True)
    dropin.write_text('Environment="LD_PRELOAD=/usr/local/lib/libgreenboost_cuda.so"\n')
    link.parent.mkdir()
    link.symlink_to(f"/usr/local/lib/systemd/system/{link.name}")
    wish = tmp_path / "run/greenboost-swap/wish"
    wish.parent.mkdir(parents=True)
    wish.touch()
    users = {dropin: "greenboost disable ollama", link: "systemctl disable", wish: "swap off"}
    for user, advice in users.items():
        with pytest.raises(RuntimeError, match=advice):
            make(f"DESTDIR={tmp_path}", "uninstall")
        user.unlink()
    assert files(tmp_path) == installed


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_each_command_has_a_page_with_all_of_its_help(prefix: Path) -> None:
    assert {"run", "status", "swap"} <= set(commands())
    for command in ([], *([name] for name in commands())):
        page = prefix / f"share/man/man1/{'-'.join(['greenboost', *command])}.1"
        assert output("groff", "-man", "-ww", "-z", page) == ""
        shown = output("groff", "-man", "-Tascii", "-P-cbou", "-rLL=999n", page).lower()
        assert f"greenboost {VERSION}" in shown
        words = iter(shown.replace(":", " ").split())
        expected = help_of(*command).lower().replace(":", " ").split()[1:]
        assert [word for word in expected if word not in words] == []


class Shell:
    """An interactive shell on a terminal, with the installed completion."""

    def __init__(self, name: str, prefix: Path) -> None:
        ours = f". {prefix}/share/bash-completion/completions/greenboost"
        bash = "bind 'set show-all-if-ambiguous on'; bind 'set page-completions off'"
        zsh = f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -uD"
        command, setup = {
            "bash": (["bash", "--norc"], f"{bash}; {ours}"),
            "bash-completion": (["bash", "--norc"], f"{bash}; . {BASH_COMPLETION}; {ours}"),
            "zsh": (["zsh", "-f"], f"{zsh}; bindkey -e; unsetopt list_ambiguous auto_menu"),
        }[name]
        if not shutil.which(command[0]):
            pytest.skip(f"needs {name}")
        if name == "bash-completion" and not BASH_COMPLETION.exists():
            pytest.skip("needs bash-completion, which `make test-packages` installs")
        self.terminal, other = pty.openpty()
        env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": str(prefix), "TERM": "dumb"}
        env |= {"COLUMNS": "200", "LINES": "200", "INPUTRC": "/dev/null"}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=prefix / "work",
            env=env,
            stdin=other,
            stdout=other,
            stderr=other,
        )
        os.close(other)
        self.type(f"{setup}; echo rea''dy\n", "ready")

    def type(self, keys: str, until: str) -> str:
        os.write(self.terminal, keys.encode())
        shown = ""
        while until not in shown:
            assert select.select([self.terminal], [], [], TIME_LIMIT)[0], shown
            shown += os.read(self.terminal, 4096).decode()
        return shown

    def tab(self, line: str) -> tuple[str, str]:
        """Returns the line as the key left it, and all that was shown. The line is not run."""
        shown = self.type(f"greenboost {line}\t\x05'; echo E''ND\x01echo L''INE'\n", "END")
        return re.search(r"LINEgreenboost (.*?) *\r", shown)[1], shown

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


COMPLETED = {
    "sta": "status",
    "--vers": "--version",
    "run --backend me": "run --backend memfd",
    "run --backend=me": "run --backend=memfd",
    "run --vram=1G --log off --accel v": "run --vram=1G --log off --accel verify",
    "run --vram model": "run --vram model",
    "run --disk mod": "run --disk modules/",
    "run --stats model": "run --stats model.gguf",
    "run --vram 1G sha512s": "run --vram 1G sha512sum",
    "run -- sha512s": "run -- sha512sum",
    "run -- llama-server -m model": "run -- llama-server -m model.gguf",
    "run llama-server --headr": "run llama-server --headr",
    "plan --json model": "plan --json model.gguf",
    "plan -- llama-server -m model": "plan -- llama-server -m model.gguf",
    "compare --json sha512s": "compare --json sha512sum",
    "enable --dry-run ol": "enable --dry-run ollama",
    "swap ev": "swap event",
    "swap event wa": "swap event wake",
    "swap on --mai": "swap on --mains-only",
}


@pytest.mark.parametrize("name", ["bash", "bash-completion", "zsh"])
def test_completion(prefix: Path, name: str) -> None:
    shell = Shell(name, prefix)
    try:
        completed = {line: shell.tab(line)[0].rstrip("/") for line in COMPLETED}
        assert completed == {line: whole.rstrip("/") for line, whole in COMPLETED.items()}
        assert set(commands()) <= set(re.findall(r"\w+", shell.tab("")[1]))
        for command in commands():
            # Prose may name the options of other programs.
            listed = re.findall(r"^(?:usage:|  --| +greenboost).*?(?:  |$)", help_of(command), re.M)
            offered = set(OPTION.findall(shell.tab(f"{command} --")[1]))
            assert offered == {"--help", *OPTION.findall(" ".join(listed))}, command
    finally:
        shell.close()
