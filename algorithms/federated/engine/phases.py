"""The two phases of a run, federated learning and fine-tuning: their state and their steps."""

import reprlib

import numpy as np

from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.loop import ALL_ACTIONS_VALID, compile_loop
from bellmark.algorithms.federated.engine.server import compute_averaged_theta
from bellmark.algorithms.federated.engine.state import (
    ACTION,
    STATE,
    AgentsState,
    FederationState,
    FinetuningState,
    SeedState,
    StepConfig,
    Targets,
)
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    build_step_config,
    count_participants,
    get_agent_fixed_point,
    get_federation_fixed_point,
    get_step_count,
    list_agent_fixed_points,
    uses_sparse_aggregation,
)
from bellmark.algorithms.federated.engine.td_fixed_point import FixedPoint
from bellmark.algorithms.federated.protocol import CURRENT_SETUP, Setup
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.streams import Streams, make_streams
from bellmark.envs.support.errors import InputError

FEDERATED_METRICS = ("mse", "mse_federation", "rounds", "communicated")
FINETUNING_METRICS = ("mse_warm", "mse_cold")


def list_federated_metrics(task: FederatedTask) -> tuple[str, ...]:
    """Return the metrics of the federated phase: the family's, then the algorithm's."""
    return (*FEDERATED_METRICS, *HOOKS.get_value(task.algorithm, "METRICS"))


def init_seed_state(task: FederatedTask, seed: int) -> SeedState:
    """Return the state of `seed` at step 0."""
    # Agent i has streams 2i and 2i + 1, so neither depends on the number of agents.
    streams, server_stream = np.split(make_streams(seed, 2 * task.settings.agents + 1), [-1])
    finetuning = None
    if task.params.finetune_steps:
        finetuning = FinetuningState(
            start_step=get_step_count(task),
            warm=_init_agents_state(task, seed, streams[1::2], server_stream[:0]),
            cold=_init_agents_state(task, seed, streams[1::2], server_stream[:0]),
        )
    federated = _init_agents_state(task, seed, streams[::2], server_stream)
    return SeedState(federated=federated, finetuning=finetuning)


def advance_federated_phase(
    task: FederatedTask, seed_states: list[SeedState], steps: range, checkpoint_steps: Ints
) -> Floats:
    """Run `steps`, and return the values [seeds, checkpoints, `list_federated_metrics`]."""
    config = build_step_config(task)
    runs = [seed_state.federated for seed_state in seed_states]
    fixed_points = [get_agent_fixed_point(task, 0), get_federation_fixed_point(task)]
    errors, custom_values = _run_and_measure(
        task, config, runs, fixed_points, steps, checkpoint_steps
    )
    round_counts = np.broadcast_to(checkpoint_steps // config.local_steps, errors.shape[:2])
    # Each participant receives θ and sends θ.
    dimension = task.problem.get_features(task.algorithm).dimension
    communicated = 2.0 * dimension * count_participants(task.settings) * round_counts
    return np.dstack([errors, round_counts, communicated, custom_values])


def advance_finetuning_phase(
    task: FederatedTask, seed_states: list[SeedState], steps: range, checkpoint_steps: Ints
) -> Floats:
    """Run `steps`, and return the values [seeds, checkpoints, `FINETUNING_METRICS`].

    `steps` and `checkpoint_steps` count from the start of this phase.
    """
    warm_runs, cold_runs = [], []
    for federated, finetuning in seed_states:
        assert finetuning is not None
        if steps.start == 0:
            finetuning.warm.federation.theta[:] = compute_averaged_theta(federated.federation)
        warm_runs.append(finetuning.warm)
        cold_runs.append(finetuning.cold)
    config = build_step_config(task)._replace(local_steps=0)
    fixed_points = list_agent_fixed_points(task, task.settings.agents)
    mean_errors = [
        _run_and_measure(task, config, runs, fixed_points, steps, checkpoint_steps)[0].mean(axis=2)
        for runs in (warm_runs, cold_runs)
    ]
    return np.dstack(mean_errors)


def _init_agents_state(
    task: FederatedTask, seed: int, streams: Streams, server_stream: Streams
) -> AgentsState:
    """Return the state of agents with a server, or without one if `server_stream` is empty."""
    params, agent_count = task.params, task.settings.agents
    features = task.problem.get_features(task.algorithm)
    dimension, has_server = features.dimension, bool(server_stream.size)
    participant_count = count_participants(task.settings) if has_server else agent_count
    is_partial = participant_count < agent_count
    has_variates = has_server and params.control_variates
    is_sparse = has_server and uses_sparse_aggregation(task)
    tracked_step_count = task.settings.local_steps if is_sparse else 0
    federation = FederationState(
        streams=streams.copy(),
        latest_step=np.zeros((agent_count, 3), np.int64),
        latest_reward=np.zeros(agent_count),
        theta=np.zeros((agent_count, dimension)),
        server_theta=np.zeros(dimension),
        control_variates=np.zeros((agent_count if has_variates else 0, dimension)),
        alpha_sum=np.zeros(1),
        weighted_theta_sum=np.zeros(dimension if params.schedule == "decaying" else 0),
        weight_sum=np.zeros(1),
        changed_coordinates=np.zeros((tracked_step_count, participant_count), np.int64),
        round_index=np.zeros(1, np.int64),
        agent_order=np.arange(agent_count, dtype=np.uint32),
        participant_count=participant_count,
        participant_theta=np.zeros((participant_count if is_partial else 0, dimension)),
        server_stream=server_stream.copy(),
    )
    setup = Setup(
        round=_make_read_only_view(federation.round_index),
        participants=_make_read_only_view(federation.agent_order[:participant_count]),
        rng=make_rng(seed),
        feature_table=features.table,
    )
    with CURRENT_SETUP.set(setup):
        learner = task.algorithm.start(task.problem.resolve_params(params), agent_count, dimension)
    return AgentsState(federation=federation, learner=learner)


def _make_read_only_view(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _compute_q_bound(task: FederatedTask, federation: FederationState) -> float:
    """Return max Q, or inf unless the loop sees every coordinate that can increase."""
    is_one_hot = task.problem.get_features(task.algorithm).table.ndim == 2
    if (
        is_one_hot
        and HOOKS.get_value(task.algorithm, "SPARSE")
        and not task.params.control_variates
    ):
        # At least 0, because a projection moves negative coordinates towards 0.
        return float(federation.theta.max(initial=0.0))
    return np.inf


def _run_and_measure(
    task: FederatedTask,
    config: StepConfig,
    runs: list[AgentsState],
    fixed_points: list[FixedPoint],
    steps: range,
    checkpoint_steps: Ints,
) -> tuple[Floats, Floats]:
    """Advance `runs`, and return their squared errors and the values of the algorithm's `METRICS`.

    These are [runs, checkpoints, fixed points] and [runs, checkpoints, metrics].
    """
    run_steps = compile_loop(task.algorithm)
    dynamics = task.problem.get_dynamics(task.settings.agents)
    features = task.problem.get_features(task.algorithm)
    targets = Targets(
        theta=np.array([fixed_point.theta for fixed_point in fixed_points]),
        identified=np.array([fixed_point.identified for fixed_point in fixed_points]),
    )
    errors = np.zeros((len(runs), checkpoint_steps.size, len(fixed_points)))
    metric_count = len(HOOKS.get_value(task.algorithm, "METRICS"))
    custom_values = np.full((len(runs), checkpoint_steps.size, metric_count), np.nan)
    for index, (federation, learner) in enumerate(runs):
        agent = run_steps(
            dynamics,
            features._replace(q_bound=np.array([_compute_q_bound(task, federation)])),
            config,
            federation,
            learner,
            targets,
            steps.start,
            steps.stop,
            checkpoint_steps,
            errors[index],
            custom_values[index],
        )
        if agent != ALL_ACTIONS_VALID:
            state, action = federation.latest_step[agent, [STATE, ACTION]].tolist()
            expected = np.flatnonzero(features.available[state]).tolist()
            raise InputError(
                f"`act` returned action {action} in state "
                f"{task.problem.nominal.get_state_label(state)}; expected an available action, "
                f"one of {reprlib.repr(expected)}. Check `features.available[state]`."
            )
    errors[np.isnan(errors)] = np.inf
    errors[:, :, [bool(fixed_point.failure) for fixed_point in fixed_points]] = np.nan
    return errors, custom_values
