summary: Where FQE diverges, occupancy weights restore its contraction, but need more coverage
analysis: bellmark.runner.experiments.weighted_fqe
sweeps:
  chain: >-
    algo=fqe,weighted_fqe,fore env=baird env.stratified=true algo.weights=exact
    algo.accelerate=false algo.trace=true seeds=1
  chain_tabular: algo=fqe env=baird env.stratified=true algo.model=tabular algo.trace=true seeds=1
  sampled: >-
    algo=fqe,weighted_fqe algo.weights=exact,fore algo.iterations=1
    env=baird episodes=20,50,100,1000 seeds=200
  gaussian: >-
    algo=fqe,weighted_fqe algo.weights=exact,fore algo.ridge=1e-3 algo.iterations=35
    env=linear_gaussian env.degree=1 env.shift=0,0.5,1,1.5,1.8,1.95,2.06 seeds=100
  tempering: >-
    algo=weighted_fqe algo.weights=exact algo.temper=0,0.25,0.5,0.75,1 algo.iterations=30
    env=baird env.copies=10 env.lower_mass=0.2 env.noise=0.5 episodes=1e3,1e4,1e5 seeds=200
  tempering_large: >-
    algo=weighted_fqe algo.weights=exact algo.temper=0,0.25,0.5,0.75,1 algo.iterations=30
    env=baird env.copies=10 env.lower_mass=0.2 env.noise=0.5 episodes=1e6 seeds=40
  perturbed: >-
    algo=weighted_fqe algo.weights=exact algo.perturb=0,0.5,1,1.5,2,3,4 algo.iterations=100
    env=baird env.stratified=true seeds=200
quick:
  sampled: seeds=3 episodes=50,1000
  gaussian: seeds=2 env.shift=0,2.06
  tempering: seeds=3 episodes=1000
  tempering_large: seeds=3 episodes=10000
  perturbed: seeds=3 algo.perturb=0,1,4
