import numpy as np

import bellmark

rows = bellmark.run("env.eps_r=0.5", algo="fedsarsa", agents=[1, 10], T=1000)
print(rows[rows["metric"] == "mse"].groupby(["agents", "step"])["value"].mean())

results = bellmark.load("outputs/beta")
print(results.where(algo="ucb_advantage").means("regret"))
print(bellmark.compare(results))

P = np.array([[[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]]])  # [S, A, S]
R = np.array([[0.0, 0.0], [0.0, 1.0]])  # [S, A]
best = bellmark.solve(P, R, gamma=0.9)
assert np.allclose(best.v, [9, 10])
assert np.allclose(bellmark.evaluate(P, R, best.policy, horizon=3).v[0], [2, 3])
