from bellmark.algorithms.traces.expected import expected_operator, fixed_point, gated_table, modulus
from bellmark.envs import random_walk

mdp = random_walk.build(random_walk.Params())
q = fixed_point(mdp, 0.99, lam=0.9 * 0.5)  # q[9] is [0.819738, 0.849921]
lam = gated_table(q, lam=0.9, gate=0.5)
beta = modulus(mdp, 0.99, lam)  # 0.970
same_q = expected_operator(mdp, 0.99, q, lam)
