"""The studies that no model's own tests run, at a reduced size."""

import re

import numpy as np
import pytest

from models.indication import study as indication
from models.soft_trees import study as soft_trees
from models.trial import study as trial

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

SHORT = ["--chains=1", "--warmup=100", "--draws=150"]


@pytest.mark.long
def test_soft_trees_beat_hard_ones_on_a_smooth_truth(tmp_path, capsys):
    soft_trees.main([f"--output={tmp_path}", *SHORT])
    soft, hard = map(float, re.findall(r"RMSE (\S+)", capsys.readouterr().out))
    assert soft < hard < 1.5
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.long
def test_the_study_of_indication_sets_three_analyses_beside_the_truth(tmp_path, capsys):
    indication.main([f"--output={tmp_path}", "--people=300", *SHORT])
    printed = capsys.readouterr().out
    assert len(re.findall(r"window +mean +lower +upper +truth", printed)) == 3
    joint, paper, _ = np.array(
        re.findall(r"^ *30( +\S+)( +\S+)( +\S+)( +\S+)$", printed, re.M), float
    )
    assert joint[1] < joint[3] < joint[2]
    assert paper[0] < joint[0]
    assert len(list(tmp_path.glob("*.png"))) == 4


@pytest.mark.long
def test_the_emulated_trial_sets_each_risk_beside_the_truth(tmp_path, capsys):
    trial.main([f"--output={tmp_path}", "--people=600", "--months=5", "--chains=1", "--draws=20"])
    assert (
        len(re.findall(r"risk +(natural|count = \d+)( +0\.\d+){4}", capsys.readouterr().out)) == 4
    )
    assert len(list(tmp_path.glob("*.png"))) == 3
