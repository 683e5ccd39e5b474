summary: Delayed Q-learning's bad steps against its bound, and the RiverSwim and SixArms comparison
analysis: bellmark.runner.experiments.delayed_q
sweeps:
  epsilon: algo=delayed_q env=chain,lock env.gamma=0.5 ε=0.12,0.17,0.24,0.34,0.48 steps=2e9 seeds=3 checkpoint_spacing=linear
  delta: algo=delayed_q env=chain,lock env.gamma=0.5 ε=0.24 δ=1e-8,1e-5,1e-2,0.5 steps=2e9 seeds=3 checkpoint_spacing=linear
  gamma: algo=delayed_q env=chain,lock env.gamma=0.6,0.7,0.75,0.8 ε=0.5 steps=2e9 seeds=3 checkpoint_spacing=linear
  heuristic: >-
    algo=delayed_q env=chain,lock env.gamma=0.7 ε=0.5 algo.tightness=0,0.2,0.4,0.6,0.8,1
    steps=2e9 seeds=3 checkpoint_spacing=linear
  optimism: >-
    algo=delayed_q env=chain env.states=3 env.gamma=0.5 ε=0.24 δ=0.1,0.3,0.6,0.9
    steps=1e8 seeds=50 checkpoints=1
  batch: >-
    algo=delayed_q env=chain env.states=3 env.gamma=0.5 ε=0.24 δ=0.1
    algo.m=1,3,10,30,100,300,1e3,3e3,1e4,3e4,1e5,null steps=1e8 seeds=50 checkpoints=1
  river_swim_delayed_q: algo=delayed_q env=river_swim algo.m=5 algo.eps1=0.01 steps=5000 seeds=500 checkpoints=25 checkpoint_spacing=linear
  river_swim_models: algo=rmax,mbie_eb env=river_swim algo.m=16 algo.scale=0.4 steps=5000 seeds=500 checkpoints=25 checkpoint_spacing=linear
  six_arms_delayed_q: algo=delayed_q env=six_arms algo.m=5 algo.eps1=0.01 steps=5000 seeds=500 checkpoints=25 checkpoint_spacing=linear
  six_arms_models: algo=rmax,mbie_eb env=six_arms algo.m=6 algo.scale=0.8 steps=5000 seeds=500 checkpoints=25 checkpoint_spacing=linear
quick:
  epsilon: seeds=2 ε=0.4,0.48
  delta: seeds=2 δ=1e-4,1e-2,0.5 ε=0.48
  gamma: seeds=2 env.gamma=0.55,0.6
  heuristic: seeds=2 env.gamma=0.6 algo.tightness=0,1
  optimism: seeds=2 δ=0.1,0.5
  batch: seeds=2 algo.m=1,1000,null
  river_swim_delayed_q: seeds=4
  river_swim_models: seeds=4
  six_arms_delayed_q: seeds=4
  six_arms_models: seeds=4
