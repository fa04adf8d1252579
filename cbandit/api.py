"""The Python API, which runs experiments and returns their results as data frames."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cbandit.core.audience import for_python, rewording_errors, with_methods
from cbandit.experiment import runner
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.configs.studies import config_for_file
from cbandit.experiment.planning.defaults import sized_plan
from cbandit.experiment.planning.plan import Plan
from cbandit.experiment.trained import RunPolicy
from cbandit.problems.decisions import DecisionsSpec
from cbandit.problems.sources import FrameSpec, detach_frames
from cbandit.report.findings import Findings
from cbandit.report.pages import notebook_html
from cbandit.report.run_findings import run_findings
from cbandit.runs.folder import Run, RunFolder
from cbandit.serving.policy import Policy

StrPath = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run, as `run`, `evaluate`, `resume` and `load` return it.

    Each data frame holds the CSV file of the same name in the run's folder, and is empty if the run has no such file.
    A notebook shows a result as its verdict, tables and first plot.

    Attributes:
        folder: The run's folder.
        verdict: What the run shows, in words. For a log it starts with what to do and the gain.
        summary: Each policy's final reward and regret, with a 95% interval for the regret.
        replications: Each policy's total reward and regret in each replication.
        metrics: Each policy's mean cumulative reward and regret, at up to 1,000 evenly spaced rounds.
        comparisons: The paired differences between policies, with their intervals.
        timings: The seconds that each policy took.
        estimates: For a log, each policy's estimated value.
        outcomes: For a log with `outcomes`, each policy's estimated mean of each.
        rankings: For a log with `rankings`, the area under each gain curve.
        estimators: For `kind: logged`, each estimator's bias, error, coverage and width.
        scores: Each policy's regret as a share of uniform play's.
        wins: For each pair of policies, the number of environments that the first wins, loses and ties.
        picks: For a policy with a `grid`, the setting that it played in each environment.
        winner: The policy that the verdict names as best, or None.
        advice: For a log or a table, what to do next.
        gains: A sentence on each gain behind that advice, in natural units, and on whether it is proven.
        doubts: What could overturn the advice.
        notes: What was done to the data, and every caveat on the verdict.
    """

    folder: Path
    verdict: str
    summary: pd.DataFrame
    replications: pd.DataFrame
    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    timings: pd.DataFrame
    estimates: pd.DataFrame
    outcomes: pd.DataFrame
    rankings: pd.DataFrame
    estimators: pd.DataFrame
    scores: pd.DataFrame
    wins: pd.DataFrame
    picks: pd.DataFrame
    winner: str | None
    advice: str
    gains: list[str]
    doubts: list[str]
    notes: list[str]
    _findings: Findings
    _plan: Plan | None  # kept if the data is a frame, because the folder does not hold a frame's rows

    def policy(
        self, name: str | None = None, *, explore: float | str = 0.0, seed: int | None = None
    ) -> Policy:
        """Train a policy on all the rows of the run's table or log, ready to make decisions.

        A run's folder keeps no rows of a data frame, so for a run on one, use the result that `run` or `evaluate`
        returned.

        Args:
            name: One of the run's policies, or any preset. By default, the run's best.
            explore: The share of the policy's decisions that get any available arm at random, or "auto" to
                explore as much as its uncertainty warrants.
            seed: Makes the policy's choices repeat. By default they are drawn afresh. Training always uses the
                run's own seed.

        Example:
            >>> import pandas as pd
            >>> table = pd.DataFrame({"age": [23, 35, 41, 58, 67, 74] * 10})
            >>> table["plan"] = ["junior" if age < 50 else "senior" for age in table["age"]]
            >>> config = {"environment": {"kind": "table", "data": table, "target": "plan"}, "replications": 2}
            >>> result = cbandit.run(config, policies=["linucb"], jobs=1, report=False)
            >>> result.policy("linucb", seed=0).choose({"age": 70}).action
            'senior'
        """
        with rewording_errors(for_python):
            policy = RunPolicy(RunFolder(self.folder), name, self._plan).train(seed)
        policy.explore = explore
        return policy

    def _repr_html_(self) -> str:
        return notebook_html(self._findings, self.folder, self.notes)

    def __repr__(self) -> str:
        return f"Result(folder={str(self.folder)!r}, verdict={self.verdict!r})"


def _result(folder: Path, findings: Findings, plan: Plan | None = None) -> Result:
    """Gather a run's findings, and the notes in its manifest, into a `Result`."""
    names = (
        "summary",
        "replications",
        "metrics",
        "comparisons",
        "timings",
        "estimates",
        "outcomes",
        "rankings",
        "estimators",
        "scores",
        "wins",
        "picks",
    )
    frames = {name: findings.frames.get(name, pd.DataFrame()) for name in names}
    manifest = RunFolder(folder).manifest()
    reword = for_python if manifest.is_log else with_methods
    conclusion = findings.conclusion
    verdict = reword(conclusion.verdict)
    return Result(
        folder,
        verdict,
        winner=conclusion.winner,
        advice=reword(" ".join(conclusion.advice)),
        gains=[str(gain) for gain in conclusion.gains],
        doubts=list(map(reword, conclusion.doubts)),
        notes=list(dict.fromkeys(map(reword, [*manifest.notes, *manifest.caveats, *findings.notes]))),
        _findings=replace(findings, conclusion=replace(conclusion, verdict=verdict)),
        _plan=plan,
        **frames,
    )


def run(
    config: StrPath | Mapping[str, Any],
    *,
    out: StrPath = "results",
    settings: Mapping[str, Any] | None = None,
    policies: Sequence[str] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    report: bool = True,
) -> Result:
    """Run the experiment that a config describes, as `cbandit simulate` does.

    Args:
        config: A YAML file, or a mapping of the same keys, in which `environment.data` may be a data frame.
        out: The folder in which the run's own folder is made.
        settings: Values that replace the config's, by dotted key, as with --set.
        policies: The policies to run, as with --policy. Each is one of the config's, or a preset. By default, all
            of the config's.
        jobs: The number of processes to use. By default, one for each usable core.
        scheduler: The address of a Dask cluster to run the jobs on.
        report: Whether to write the plots and the HTML report, which take a second or two.

    Raises:
        InputError: The config or its data cannot be used.
        RunError: The run could not finish, or a policy failed.

    Example:
        >>> config = {"environment": "bernoulli_testbed", "policies": ["ucb1", "random"], "seed": 1}
        >>> settings = {"environment.T": 500, "replications": 10}
        >>> result = cbandit.run(config, settings=settings, jobs=1, report=False)
        >>> result.winner
        'ucb1'
    """
    raw_config = RawConfig(dict(config)) if isinstance(config, Mapping) else RawConfig.read(Path(config))
    return _run(
        raw_config.changed(settings or {}, policies), Path(out), runner.Options(jobs, scheduler, report)
    )


def evaluate(
    data: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    seed: int | None = None,
    replications: int | None = None,
    out: StrPath = "results",
    settings: Mapping[str, Any] | None = None,
    policies: Sequence[str] | Mapping[str, Any] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    report: bool = True,
    **keys: Any,
) -> Result:
    """Estimate what other policies would have earned on a log, as `cbandit evaluate` does.

    Args:
        data: The log, with a row for each decision: a data frame, a file, or a list of those. Or a deployment's
            database, which needs `wait` and may take `missing_reward`, as for `update`, and needs no columns named.
        action: The column of the action that was taken.
        reward: The column of its reward.
        seed: The seed of every random stream. By default, 1.
        replications: How many times to repeat the evaluation. By default, once.
        out: The folder in which the run's own folder is made.
        settings: Any other values of the config, by dotted key, as with --set.
        policies: A list of presets, or a mapping from names to policies as in a config. By default, the usual
            presets for a log.
        jobs: The number of processes to use. By default, one for each usable core.
        scheduler: The address of a Dask cluster to run the jobs on.
        report: Whether to write the plots and the HTML report, which take a second or two.
        **keys: Any other keys of a log's `environment`, such as `propensity` and `drop`.

    Raises:
        InputError: The log or an argument cannot be used.
        RunError: The run could not finish, or a policy failed.

    Example:
        >>> import numpy as np, pandas as pd
        >>> rng = np.random.default_rng(0)
        >>> log = pd.DataFrame({"age": rng.uniform(20, 80, 500), "offer": rng.choice(["mail", "call"], 500)})
        >>> suits = (log["offer"] == "call") == (log["age"] > 50)  # calls work on the old, and mail on the young
        >>> log["spend"] = rng.normal(suits, 1.0)
        >>> result = cbandit.evaluate(
        ...     log, action="offer", reward="spend", propensity=0.5, policies=["linucb"], jobs=1, report=False
        ... )
        >>> result.winner
        'linucb'
    """
    named = {"seed": seed, "replications": replications}
    given = {key: value for key, value in named.items() if value is not None}  # these override `settings`
    changes: dict[str, Any] = {}
    if isinstance(policies, Mapping):
        changes["policies"] = dict(policies)
        policies = ()
    raw_config = config_for_file("log", data, {"action": action, "reward": reward} | keys)
    options = runner.Options(jobs, scheduler, report)
    with rewording_errors(for_python):
        return _run(raw_config.changed(changes | dict(settings or {}) | given, policies), Path(out), options)


def _run(raw_config: RawConfig, out: Path, options: runner.Options) -> Result:
    """Plan and run a config, and raise RunError if any policy failed."""
    plan = sized_plan(raw_config, warnings.warn)
    finished = runner.start(plan, out, options)
    finished.raise_failures()
    on_frame = any(isinstance(part, FrameSpec | DecisionsSpec) for part in plan.config.environment.walk())
    return _result(finished.folder, finished.findings, plan if on_frame else None)


def resume(
    folder: StrPath,
    *,
    replications: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data: object = None,
    policies: Sequence[str] | Mapping[str, Any] = (),
) -> Result:
    """Finish an interrupted run, or add replications or policies to a run, as `cbandit resume` does.

    Args:
        folder: The run's folder.
        replications: The number of replications to have in all. By default, as many as the run asked for.
        jobs: The number of processes to use. By default, one for each usable core.
        scheduler: The address of a Dask cluster to run the jobs on.
        data: For a run on a data frame or a list of them, the same again. The folder keeps only their hashes.
        policies: Policies to add: a list of presets, or a mapping from names to policies as in a config.

    Example:
        >>> config = {"environment": "bernoulli_testbed", "policies": ["ucb1"], "seed": 1}
        >>> first = cbandit.run(config, settings={"environment.T": 100, "replications": 2}, jobs=1, report=False)
        >>> cbandit.resume(first.folder, replications=3, jobs=1).replications["replication"].tolist()
        [1, 2, 3]
    """
    _, frames = detach_frames({"data": data})
    settings = {f"policies.{k}": v for k, v in policies.items()} if isinstance(policies, Mapping) else {}
    options = runner.Options(jobs, scheduler)
    finished = runner.resume(Path(folder), replications, options, frames, list(policies), settings)
    finished.raise_failures()
    return _result(finished.folder, finished.findings)


def load(folder: StrPath) -> Result:
    """Read the results of a finished run, without running anything again.

    Args:
        folder: The run's folder.

    Example:
        >>> config = {"environment": "bernoulli_testbed", "policies": ["ucb1"], "seed": 1}
        >>> result = cbandit.run(config, settings={"environment.T": 100, "replications": 2}, jobs=1, report=False)
        >>> cbandit.load(result.folder).verdict == result.verdict
        True
    """
    opened = RunFolder(Path(folder))
    return _result(opened.path, run_findings(Run.read(opened, opened.finished_manifest())))
