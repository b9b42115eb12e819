"""A version has the modes of its folders."""

from .support import command, toolkit_on


def test_a_restored_version_has_its_folders_modes(tmp_path):
    toolkit = toolkit_on(tmp_path)
    workspace = toolkit.workspace("t")
    lines = ["mkdir d e; touch d/x", "chmod 700 d; chmod 711 e", "rm d/x", "rmdir d e"]
    plain, private, emptied, gone = (command(toolkit, line).artifact["version"] for line in lines)

    def modes_at(version):
        workspace.restore(version)
        return [(workspace.path / name).stat().st_mode & 0o777 for name in "de"]

    (tmp_path / "new").mkdir()
    assert modes_at(private) == modes_at(emptied) == [0o700, 0o711]
    assert modes_at(plain) == [(tmp_path / "new").stat().st_mode & 0o777] * 2
    workspace.restore(private)
    workspace.write("d/y", "y")
    written = len(workspace.history_at_hand(None).versions)
    workspace.restore(gone)
    assert list(workspace.path.iterdir()) == []
    assert modes_at(written) == [0o700, 0o711]
