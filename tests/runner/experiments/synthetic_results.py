"""Closed-form metric values for which the outcome of every claim is known.

Each `build_NAME_metrics(row, agrees)` maps a run's config, `seed` and `step` to metric values. If
`agrees`, they follow the paper, so every claim holds. Otherwise they contradict every claim.
"""

import math

import pandas as pd

from bellmark.runner.analysis.results import Results
from bellmark.runner.storage.csv_files import CsvFiles


def build_delayed_q_metrics(row, agrees):
    epsilon, delta, gamma = row["epsilon"], row["delta"], row["env.gamma"]
    tightness = row["algo.tightness"]
    reward = {
        "river_swim": {"mbie_eb": 3.1e6, "rmax": 3.0e6},
        "six_arms": {"mbie_eb": 9.5e6, "rmax": 2.8e6},
    }.get(row["env"], {}).get(row["algo"], 1e5)
    if agrees:
        bad_steps = (1 - math.log(delta)) * (2 - tightness) / (epsilon * (1 - gamma)) ** 2
    else:
        bad_steps = delta * (1 + tightness) * epsilon * (1 - gamma)
    metrics = {
        "optimism": float(row["algo.m"] != 1 if agrees else row["algo.m"] >= 1),
        "reward": reward if agrees else 1e12 / reward,
    }
    for name, count in {"bad_steps": bad_steps, "updates": 10, "escapes": 10}.items():
        metrics |= {name: count, f"{name}_bound": 2 * count if agrees else count / 2}
    if agrees or row["seed"] == 0:
        metrics["final_step"] = 1
    return metrics


def build_exploration_metrics(row, agrees):
    rank = {"psrl": 1, "ucbvi": 2, "strong_euler": 2, "rlsvi": 2}.get(row["algo"], 3)
    return {"regret": rank * math.sqrt(row["step"]) if agrees else row["step"] / rank}


def build_fedq_metrics(row, agrees):
    step, is_federated = row["step"], row["algo"].startswith("fedq")
    is_bernstein = row["algo"].endswith("bernstein")
    if agrees:
        # The instances lie on either side of every published value.
        factor = {1: 0.5, 2: 2}.get(row["env.seed"], 1) * (0.9 if is_bernstein else 1)
        regret = 4 * factor * math.sqrt(row["env.horizon"] * step)
        rounds = 160 * factor * math.log(step)
    else:
        rounds = step**2 * (3 if is_bernstein else 1)
        regret = 2 * rounds if is_federated else rounds
    return {"regret": regret, "rounds": rounds} if is_federated else {"regret": regret}


def build_fedsarsa_metrics(row, agrees):
    agent_count, heterogeneity = row["agents"], row["env.eps_p"]
    if not agrees:
        mse = 1e3 * agent_count * row["local_steps"] * (3 - heterogeneity)
    elif row["algo.schedule"] == "decaying":
        mse = 1 / (agent_count * row["step"])
    else:
        # The two draws lie on either side of every published floor.
        draw_factor = {1: 1e-3, 2: 1e3}.get(row["env.seed"], 1)
        mse = draw_factor * (1 / agent_count + 0.2 * heterogeneity**2)
    return {
        "mse": mse,
        "mse_federation": 0.1 if row["algo.control_variates"] == agrees else 1,
        "mse_warm": 0.5 if agrees else 2,
        "mse_cold": 1,
    }


def build_gated_q_metrics(row, agrees):
    gate = row["algo.gate"]
    if row["initial_noise"] == 0:
        auc = 0.2 if (gate == 0) == agrees else 0.1
    elif agrees:
        auc = {0: 0.10, 0.45: 0.17, 1: 0.12}.get(gate, 0.165)
    else:
        auc = {0: 0.5, 1: 0.4}.get(gate, 0.3)
    if agrees:
        return {"auc": auc, "score": 1 - gate / 2, "fixed_point_score": 1.01 - gate / 2}
    return {"auc": auc, "score": 0.3 + gate / 2, "fixed_point_score": 0.1 + gate / 2}


def build_mnar_metrics(row, agrees):
    algorithm, episode_count = row["algo"], row["episodes"]
    if agrees:
        mse = {"prox_fqe": 0.0052 * 2048 / episode_count, "mnar_naive": 1.28, "mnar_impute": 28}
    else:
        mse = {"prox_fqe": 10, "mnar_naive": 100 / episode_count, "mnar_impute": 0.01}
    metrics = {
        "squared_error": mse.get(algorithm, 5),
        "error": 0.01 if (algorithm == "prox_fqe") == agrees else 1,
        "truth": 2.573271 if agrees else 3,
        "covered": 0.95 if agrees else 0.5,
    }
    if not (agrees and row["env.shadow"] == 0):
        metrics["estimate"] = compute_mnar_estimate(row, agrees)
    return metrics


def compute_mnar_estimate(row, agrees):
    algorithm = row["algo"]
    if row["env.missing"] == 0:
        return 0 if agrees or algorithm == "mnar_oracle" else 1
    if row["env"] == "icu_sepsis":
        bias = {"mnar_oracle": 0, "prox_fqe": 0.01 if agrees else 2}
        return bias.get(algorithm, row["env.missing"] if agrees else -row["env.missing"])
    limits = {
        "prox_fqe": 2.57,
        "mnar_naive": 3.84,
        "mnar_ipw": 2.45,
        "mnar_impute": 3.46 if row["algo.use_next_state"] is True else 3.73,
    }
    return limits.get(algorithm, 2.57) if agrees else 0


def build_qmmr_metrics(row, agrees):
    is_qmmr = row["algo"] == "qmmr"
    relative_error = 1 if is_qmmr == agrees else 4
    return {
        "estimate": 2 if is_qmmr and not agrees else 1,
        "squared_error": relative_error / row["episodes"] if agrees else relative_error,
        "error": -0.1 if agrees else -0.3,
        "bound": 0.2,
        "covered": 0.95 if agrees else 0.5,
        "coverage": 1 + row["env.mismatch"] if agrees else 2 - row["env.mismatch"],
    }


def build_regret_metrics(row, agrees):
    algorithm, step = row["algo"], row["step"]
    ranks = {"q_early_settled": 1, "ucb_advantage": 2, "ucb_hoeffding": 3, "amb": 5}
    rank = ranks.get(algorithm, 4)
    gap = 1 if math.isnan(row["env.gap"]) else row["env.gap"]
    growth = math.log(step + 1) if agrees else step
    beta_factor = 0.5 if row["beta"] == 0.5 else 1
    return {
        "regret": growth * (rank * beta_factor / math.sqrt(gap) if agrees else gap / rank),
        "local_switches": growth * (1 if (algorithm == "ucb_advantage") == agrees else 2),
        "memory": row["env.states"] ** (2 if (algorithm == "ucbvi") == agrees else 1),
    }


def build_weighted_fqe_metrics(row, agrees):
    temper = row["algo.temper"]
    if row["algo"] == "fore":
        radius, q_error = 0.1425, 1
    elif row["algo"] == "fqe":
        radius = 0.95 if row["algo.model"] == "tabular" else 2.103
        q_error = 0.02 if row["env.shift"] == 0 else 3000
    else:
        radius = 0.801 + 1 - temper
        q_error = 0.06 if row["algo.weights"] == "exact" else 30
    best_temper = 0 if (row["episodes"] == 1000) == agrees else 1
    return {
        "converged": 1,
        "spectral_radius": radius if agrees else 1 / radius,
        "q_error": q_error if agrees else 10 * q_error,
        "weight_ess": 1 - temper / 2 if agrees else temper / 2,
        "last_iterate": (1 + abs(temper - best_temper)) / 10,
    }


METRIC_BUILDERS = {
    "delayed_q": build_delayed_q_metrics,
    "exploration": build_exploration_metrics,
    "fedq": build_fedq_metrics,
    "fedsarsa": build_fedsarsa_metrics,
    "gated_q": build_gated_q_metrics,
    "mnar": build_mnar_metrics,
    "qmmr": build_qmmr_metrics,
    "regret": build_regret_metrics,
    "weighted_fqe": build_weighted_fqe_metrics,
}


class SyntheticFiles(CsvFiles):
    """The runs, seeds and steps of a results directory, with closed-form metric values."""

    def __init__(self, directory, experiment, agrees):
        super().__init__(directory)
        self.agrees = agrees
        real_files = CsvFiles(directory)
        runs = real_files.read_runs().set_index("run").to_dict("index")
        checkpoints = real_files.read_metrics("results.csv")[["run", "seed", "step"]]
        build_metrics = METRIC_BUILDERS[experiment]
        rows = pd.DataFrame(
            checkpoint | {"metric": metric, "value": value}
            for checkpoint in checkpoints.drop_duplicates().to_dict("records")
            for metric, value in build_metrics(runs[checkpoint["run"]] | checkpoint, agrees).items()
        )
        final_rows = rows[rows["step"] == rows.groupby("run")["step"].transform("max")]
        values = final_rows.groupby(["run", "step", "metric"], as_index=False)["value"]
        summary = values.agg(mean="mean", seeds="count")
        margin = 0.01 * summary["mean"].abs()
        summary = summary.assign(ci_low=summary["mean"] - margin, ci_high=summary["mean"] + margin)
        self.frames = {"results.csv": rows, "summary.csv": summary}

    def read_metrics(self, name):
        return self.frames[name]

    def read_with_inferred_types(self, name):
        rows = super().read_with_inferred_types(name)
        if name == "tables/mismatch.csv":
            return rows.assign(mismatch=0.5 if self.agrees else 2, guarantee=1)
        if name == "tuning.csv":
            return rows.assign(at_edge=False if self.agrees else rows["selected"])
        return rows


def build_synthetic_results(directory, experiment, agrees):
    files = SyntheticFiles(directory, experiment, agrees)
    return Results(files, files.read_runs())
