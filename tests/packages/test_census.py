from benchmarks.census import main
from tests.support import write_skill

PARSER = "import argparse; argparse.ArgumentParser().parse_args()"


def test_the_census_counts_skills_that_start_and_names_the_causes(tmp_path, index, capsys):
    write_skill(tmp_path / "skills/known", files={"a.py": f"import tabulate\n{PARSER}"})
    write_skill(tmp_path / "skills/unknown", files={"a.py": f"import demo_lib\n{PARSER}"})
    write_skill(tmp_path / "skills/no-help", files={"a.py": "raise SystemExit(1)"})
    main([str(tmp_path / "skills")])
    summary = capsys.readouterr().out.splitlines()[-2:]
    assert summary == ["1 of 2 start, drawn from 2.", "   1 it imports a package that is not well known"]
