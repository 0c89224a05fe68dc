"""The stand-in accelerator changes torch for its whole process, so its cases get a process of their own."""

from pathlib import Path

from tests.kit import finish, start


def test_every_input_and_remedy_runs_on_the_stand_in_accelerator(tmp_path):
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"
    cases = start("-m", "pytest", Path(__file__).with_name("cases.py"), *options, env={"CUDA_VISIBLE_DEVICES": ""})
    finish(cases, seconds=600)
