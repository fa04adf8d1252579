"""Lists from `recommend`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


class TestRecommend:
    @pytest.fixture
    def folder(self, run, write):
        rng = np.random.default_rng(0)
        rows = [f"{x:.3f},{rng.choice(['u', 'v'])},{'high' if x > 0.5 else 'low'}\n" for x in rng.random(200)]
        write("new.csv", "id,Shop,x\n007,unseen,0.95\n=A1,u,0.05\n")
        table = {"kind": "table", "data": str(write("t.csv", "x,shop,y\n" + "".join(rows))), "target": "y"}
        return run({"replications": 3, "environment": table, "policies": ["random", "linucb"]}).folder

    def test_the_best_policy_acts_on_reordered_columns_and_unseen_categories(self, folder, cli):
        result = cli("recommend", folder, "new.csv")
        assert result.stdout == "id,Shop,x,action,propensity\n007,unseen,0.95,high,1.0\n'=A1,u,0.05,low,1.0\n"

    def test_exploring_gives_true_propensities(self, folder, cli, write):
        write("many.csv", "x,shop\n" + "0.9,u\n" * 4000)
        rows = pd.read_csv(
            io.StringIO(
                cli("recommend", folder, "many.csv", "--policy", "always:low", "--explore", 0.4).stdout
            )
        )
        assert rows.groupby("action")["propensity"].mean().to_dict() == pytest.approx(
            {"low": 0.8, "high": 0.2}
        )
        assert (rows["action"] == "low").mean() == pytest.approx(0.8, abs=0.02)

    def test_refusals(self, folder, cli, write):
        assert "Did you mean 'linucb'" in cli("recommend", folder, "new.csv", "--policy", "linuc").stderr
        assert "exists already" in cli("recommend", folder, "new.csv", "--output", "new.csv").stderr
        assert "'x'" in cli("recommend", folder, write("short.csv", "shop,z\nu,1\n")).stderr
        write("t.csv", Path("t.csv").read_text() + "0.1,u,low\n")
        result = cli("recommend", folder, "new.csv")
        assert (result.exit_code, "t.csv has changed" in result.stderr) == (2, True)
