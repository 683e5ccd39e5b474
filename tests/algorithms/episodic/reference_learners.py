"""Each learner in plain Python at its default constants, with no shortcuts.

Every action is searched at every step, and the model-based ones back up the whole model.
Variables are the symbols of docs/episodic.md; y is the next state and x a pair's statistics.
"""

from collections import Counter, defaultdict
from math import sqrt

import numpy as np

C1 = sqrt(2)


class ReferenceLearner:
    def __init__(self, shape, sampled, scale=1):
        self.scale = scale
        self.H, self.S, self.A = self.shape = shape
        self.sampled = sampled
        self.V = np.repeat(np.arange(self.H, -1, -1.0)[:, None], self.S, axis=1)
        self.Q = np.repeat(self.V[:-1, :, None], self.A, axis=2)
        self.VL, self.QL, self.Vref = np.zeros_like(self.V), np.zeros(shape), self.V.copy()
        self.sums = defaultdict(Counter)
        self.active = np.ones(shape, bool)
        self.settled, self.visited_references = set(), []

    def get_policy(self):
        return self.Q.argmax(axis=2)

    def update(self, episode):
        for h, (s, a, r, y) in enumerate(episode):
            self.visited_references.append((h, s, self.Vref[h, s]))
            x, n, eta, G = self.record_visit(h, s, a)
            self.update_step(h, s, a, r, y, x, n, eta, G)

    def record_visit(self, h, s, a):
        x = self.sums[h, s, a]
        x["n"] += 1
        G = self.H - h - 1 + self.sampled
        return x, x["n"], (self.H + 1) / (self.H + x["n"]), G

    def compute_settling_error(self):
        return sum(reference - self.Vref[h, s] for h, s, reference in self.visited_references)


class ucb_hoeffding(ReferenceLearner):
    def update_step(self, h, s, a, r, y, x, n, eta, G):
        b = self.scale * C1 * G * sqrt(self.H / n)
        self.Q[h, s, a] = (1 - eta) * self.Q[h, s, a] + eta * (r + self.V[h + 1, y] + b)
        self.V[h, s] = min(self.H - h, self.Q[h, s].max())


class ucb_bernstein(ReferenceLearner):
    def update_step(self, h, s, a, r, y, x, n, eta, G):
        v = self.V[h + 1, y] + r * self.sampled
        x.update(m1=v, m2=v * v)
        W = max(0, x["m2"] / n - (x["m1"] / n) ** 2)
        B = 2 * (sqrt(self.H * (W + G) / n) + sqrt(G**7 * self.S * self.A) / n)
        B = self.scale * min(B, C1 * G * sqrt(self.H / n))
        b, x["B"] = (B - (1 - eta) * x["B"]) / (2 * eta), B
        self.Q[h, s, a] = (1 - eta) * self.Q[h, s, a] + eta * (r + self.V[h + 1, y] + b)
        self.V[h, s] = min(self.H - h, self.Q[h, s].max())


class ucb_advantage(ReferenceLearner):
    def update_step(self, h, s, a, r, y, x, n, eta, G):
        sampled_reward, r = (r, 0) if self.sampled else (0, r)
        v, w = self.V[h + 1, y] + sampled_reward, self.Vref[h + 1, y] + sampled_reward
        x.update(R1=w, R2=w * w, m=1, U=v, D1=v - w, D2=(v - w) ** 2)
        m = x["m"]
        if m == (x["e"] or self.H):
            bA = 2 * sqrt(max(0, x["R2"] / n - (x["R1"] / n) ** 2) / n)
            bA += 2 * sqrt(max(0, x["D2"] / m - (x["D1"] / m) ** 2) / m)
            bA += G * (1 / n + 1 / m + n**-0.75 + m**-0.75)
            bH, bA = self.scale * C1 * G / sqrt(m), self.scale * bA
            targets = r + x["U"] / m + bH, r + x["R1"] / n + x["D1"] / m + bA
            self.Q[h, s, a] = min(self.Q[h, s, a], *targets)
            self.V[h, s] = self.Q[h, s].max()
            x["e"] = m * (self.H + 1) // self.H
            x["m"] = x["U"] = x["D1"] = x["D2"] = 0
        if sum(self.sums[h, s, b]["n"] for b in range(self.A)) == 200:
            self.Vref[h, s] = self.V[h, s]
            self.settled.add((h, s))


class q_early_settled(ReferenceLearner):
    def update_step(self, h, s, a, r, y, x, n, eta, G):
        def interpolate(name, target):
            x[name] = (1 - eta) * x[name] + eta * target

        b = self.scale * C1 * G * sqrt(self.H / n)
        sampled_reward, r = (r, 0) if self.sampled else (0, r)
        v, w = self.V[h + 1, y] + sampled_reward, self.Vref[h + 1, y] + sampled_reward
        interpolate("QU", r + v + b)
        self.QL[h, s, a] += eta * (r + sampled_reward + self.VL[h + 1, y] - b - self.QL[h, s, a])
        x.update(R1=(w - x["R1"]) / n, R2=(w * w - x["R2"]) / n)
        interpolate("D1", v - w)
        interpolate("D2", (v - w) ** 2)
        variances = max(0, x["R2"] - x["R1"] ** 2), self.H * max(0, x["D2"] - x["D1"] ** 2)
        B = self.scale * 2 / sqrt(n) * sum(map(sqrt, variances))
        bR, x["B"] = B + (1 - eta) * (B - x["B"]) / eta + self.scale * G * G / n, B
        interpolate("QR", r + v - w + x["R1"] + bR)
        self.Q[h, s, a] = min(self.Q[h, s, a], x["QU"], x["QR"])
        self.V[h, s] = self.Q[h, s].max()
        self.VL[h, s] = max(self.VL[h, s], self.QL[h, s].max())
        if self.V[h, s] - self.VL[h, s] > 0.05:
            self.Vref[h, s] = self.V[h, s]
            self.settled.discard((h, s))
        elif (h, s) not in self.settled:
            self.Vref[h, s] = self.V[h, s]
            self.settled.add((h, s))


class ulcb_hoeffding(ReferenceLearner):
    c1, clipped, multi_step = C1, False, False

    def get_policy(self):
        return np.where(self.active, self.Q - self.QL, -np.inf).argmax(axis=2)

    def update(self, episode):
        V, VL = self.V.copy(), self.VL.copy()
        states = [s for s, *_ in episode] + [episode[-1][3]]
        undecided_steps = [h for h in range(self.H) if self.active[h, states[h]].sum() > 1]
        steps = undecided_steps if self.multi_step else list(range(self.H))
        for h, j in zip(steps, [*steps[1:], self.H], strict=False):
            s, a = episode[h][:2]
            _, n, eta, G = self.record_visit(h, s, a)
            r, b = (
                sum(step[2] for step in episode[h:j]),
                self.scale * self.c1 * G * sqrt(self.H / n),
            )
            upper = (1 - eta) * self.Q[h, s, a] + eta * (r + V[j, states[j]] + b)
            lower = (1 - eta) * self.QL[h, s, a] + eta * (r + VL[j, states[j]] - b)
            if self.clipped:
                upper, lower = min(upper, self.H - h), max(lower, 0)
            self.Q[h, s, a], self.QL[h, s, a] = upper, lower
            active = self.active[h, s]
            self.V[h, s] = min(self.H - h, self.Q[h, s, active].max())
            self.VL[h, s] = max(0, self.QL[h, s, active].max())
            active &= self.Q[h, s] >= self.VL[h, s]


class amb(ulcb_hoeffding):
    clipped = multi_step = True


class refined_amb(ulcb_hoeffding):
    c1, multi_step = C1 / 2, True


class ModelBasedLearner(ReferenceLearner):
    def __init__(self, shape, sampled, scale=1, pooled=False):
        super().__init__(shape, sampled, scale)
        self.N, self.state_visits = np.zeros((*shape, self.S)), np.zeros_like(self.V)
        self.pooled = pooled
        self.rewards = defaultdict(list)

    def update(self, episode):
        for h, (s, a, r, y) in enumerate(episode):
            self.state_visits[h, s] += 1
            for j in range(self.H) if self.pooled else [h]:
                self.N[j, s, a, y] += 1
                self.rewards[j, s, a].append(r)
        for h in reversed(range(self.H)):
            for s in range(self.S):
                for a in range(self.A):
                    if n := self.N[h, s, a].sum():
                        P, r = self.N[h, s, a] / n, np.array(self.rewards[h, s, a])
                        mean = P @ self.V[h + 1]
                        var = P @ (self.V[h + 1] - mean) ** 2
                        self.back_up(h, s, a, n, P, r.mean() + mean, var, r.var())
                best_action = self.Q[h, s].argmax()
                self.V[h, s], self.VL[h, s] = self.Q[h, s, best_action], self.QL[h, s, best_action]
                self.V[h, s] = min(self.V[h, s], self.get_cap(h))

    def get_cap(self, h):
        return np.inf


class ucbvi(ModelBasedLearner):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.Q[:] = np.inf

    def get_cap(self, h):
        return self.H - h

    def back_up(self, h, s, a, n, P, target, var, reward_var):
        m = self.H - h
        self.Q[h, s, a] = target + self.scale * min(sqrt(1 / n) + m / n, m)


class ucbvi_bernstein(ModelBasedLearner):
    L = 1

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.Q[:] = self.V[:-1] = self.H

    def back_up(self, h, s, a, n, P, target, var, reward_var):
        H, L = self.H, self.L
        b = sqrt(8 * L / n) * (sqrt(var) + sqrt(reward_var)) + 14 * H * L / (3 * n)
        if h < H - 1:
            visits = np.maximum(self.state_visits[h + 1], 1e-99)
            b += sqrt(8 * P @ np.minimum(1e4 * H**3 * self.S**2 * self.A * L**2 / visits, H**2) / n)
        self.Q[h, s, a] = min(self.Q[h, s, a], target + self.scale * b)


class ucbvi_hoeffding(ucbvi_bernstein):
    def back_up(self, h, s, a, n, P, target, var, reward_var):
        self.Q[h, s, a] = min(self.Q[h, s, a], target + self.scale * 7 * self.H / sqrt(n))


class ucbvi_small_log(ucbvi_bernstein):
    """A log factor so small that the visits to the next state matter."""

    L = 0.002


class strong_euler(ModelBasedLearner):
    def back_up(self, h, s, a, n, P, target, var, reward_var):
        if n > 1:
            H, S, width = self.H, self.S, self.V[h + 1] - self.VL[h + 1]
            d = P @ width**2
            b = min(1, sqrt(2 * reward_var / n) + 8 / (3 * (n - 1)))
            b += min(H, sqrt(2 * var / n) + 8 * H / (3 * (n - 1)) + sqrt(2 * d / n))
            b += sqrt(d * S / n) + 8 * S * H / (3 * n)
            b *= self.scale
            self.Q[h, s, a] = min(H - h, target + b)
            self.QL[h, s, a] = max(0, target - P @ width - b)


class RandomisedLearner(ReferenceLearner):
    def __init__(self, shape, rng, scale, pooled):
        super().__init__(shape, sampled=True, scale=scale)
        self.rng, self.pooled = rng, pooled
        self.counts, self.reward_sums = defaultdict(Counter), Counter()
        self.plan()

    def get_key(self, h, s, a):
        return 0 if self.pooled else h, s, a

    def update(self, episode):
        for h, (s, a, r, y) in enumerate(episode):
            self.counts[self.get_key(h, s, a)][y] += 1
            self.reward_sums[self.get_key(h, s, a)] += r
        self.plan()

    def plan(self):
        for h in reversed(range(self.H)):
            for s, a in np.ndindex(self.S, self.A):
                self.Q[h, s, a] = self.compute_q(self.get_key(h, s, a), self.V[h + 1])
            self.V[h] = self.Q[h].max(axis=1)

    def sample_reward(self, key):
        n = self.counts[key].total()
        return self.rng.normal(self.reward_sums[key] / (n + 1), self.scale / sqrt(n + 1))


class rlsvi(RandomisedLearner):
    def compute_q(self, key, V):
        next_value_sum = sum(count * V[y] for y, count in self.counts[key].items())
        return self.sample_reward(key) + next_value_sum / (self.counts[key].total() + 1)


class psrl(RandomisedLearner):
    def plan(self):
        keys = np.ndindex(1 if self.pooled else self.H, self.S, self.A)
        self.sample = {key: (self.sample_reward(key), self.sample_row(key)) for key in keys}
        super().plan()

    def sample_row(self, key):
        masses, prior_mass = np.zeros(self.S), self.rng.exponential()
        for y, count in self.counts[key].items():
            masses[y] = self.rng.gamma(count)
        total = masses.sum() + prior_mass
        for stick in range(32):
            y = int(self.rng.random() * self.S)
            if prior_mass < 1e-6 * total or stick == 31:
                masses[y] += prior_mass
                break
            mass = prior_mass * self.rng.random()
            masses[y] += mass
            prior_mass -= mass
        return masses / total

    def compute_q(self, key, V):
        r, P = self.sample[key]
        return r + P @ V


class FedQAgent:
    """Algorithms 2 and 4 of the paper, for one round. It sees only what the server broadcasts."""

    def __init__(self, N, V, M, sampled):
        self.N, self.V, self.M, self.sampled = N.copy(), V.copy(), M, sampled
        self.n, self.v, self.mu, self.r = Counter(), Counter(), Counter(), {}

    def play(self, episode):
        for h, (s, a, r, y) in enumerate(episode):
            v, self.r[h, s, a] = (
                (r + self.V[h + 1, y], 0) if self.sampled else (self.V[h + 1, y], r)
            )
            self.n[h, s, a] += 1
            self.v[h, s, a] += v
            self.mu[h, s, a] += v * v

    def wants_abortion(self):
        H = len(self.N)
        return any(n >= max(1, self.N[x] // (self.M * H * (H + 1))) for x, n in self.n.items())


class fedq_hoeffding(ReferenceLearner):
    """The server: Algorithm 1 and equations 3 to 6 of the paper."""

    def __init__(self, shape, sampled, scale, M):
        super().__init__(shape, sampled, scale)
        self.M, self.N = M, np.zeros(shape, int)
        self.round_count = self.episode_count = 0
        self.broadcast()

    def broadcast(self):
        self.agents = [FedQAgent(self.N, self.V, self.M, self.sampled) for _ in range(self.M)]

    def is_between_rounds(self):
        return not self.agents[0].n

    def update(self, episode):
        self.agents[self.episode_count % self.M].play(episode)
        self.episode_count += 1
        if self.episode_count % self.M == 0 and any(map(FedQAgent.wants_abortion, self.agents)):
            for x in np.ndindex(self.shape):
                if visitors := [agent for agent in self.agents if agent.n[x]]:
                    self.aggregate(x, visitors)
            self.V[:-1] = np.minimum(self.Q.max(axis=2), np.arange(self.H, 0, -1)[:, None])
            self.round_count += 1
            self.broadcast()

    def aggregate(self, x, visitors):
        H, n = self.H, sum(agent.n[x] for agent in visitors)
        t = self.N[x] + 1 + np.arange(n)
        alpha = (H + 1) / (H + t)
        theta = np.array([alpha[i] * np.prod(1 - alpha[i + 1 :]) for i in range(n)])
        alpha_agg = 1 - np.prod(1 - alpha)
        if self.N[x] < 2 * self.M * H * (H + 1):
            v = theta @ [agent.v[x] for agent in visitors]
        else:
            v = alpha_agg * sum(agent.v[x] for agent in visitors) / n
        beta = self.compute_beta(x, visitors, t, theta, alpha_agg, H - x[0] - 1 + self.sampled)
        self.Q[x] = (1 - alpha_agg) * self.Q[x] + alpha_agg * visitors[0].r[x] + v + beta / 2
        self.N[x] += n

    def compute_beta(self, x, visitors, t, theta, alpha_agg, G):
        return 2 * theta @ (self.scale * C1 * G * np.sqrt(self.H / t))


class fedq_bernstein(fedq_hoeffding):
    """Algorithm 3 and equation 10, with c2 = 0.5."""

    def compute_beta(self, x, visitors, t, theta, alpha_agg, G):
        sums, n, SA = self.sums[x], t[-1], self.S * self.A
        for agent in visitors:
            sums.update(W1=agent.mu[x], W2=agent.v[x])
        W = max(0, sums["W1"] / n - (sums["W2"] / n) ** 2)
        B = sqrt(self.H * (W + G) / n) + (sqrt(G**7 * SA) + sqrt(self.M * SA * G**6)) / n
        old_B, sums["B"] = sums["B"], self.scale * min(0.5 * B, C1 * G * sqrt(self.H / n))
        return sums["B"] - (1 - alpha_agg) * old_B
