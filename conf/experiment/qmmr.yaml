summary: Q-MMR against the other off-policy estimators, in experiments of our own design
analysis: bellmark.runner.experiments.qmmr
sweeps:
  size: >-
    algo=is,pdis,wis,wpdis,dr,mis,model_based,qmmr algo.model=tabular algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    episodes=100,300,1000,3000,10000 seeds=200
  size_linear: >-
    algo=qmmr,fqe,weighted_fqe,fore algo.model=linear algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    episodes=100,300,1000,3000,10000 seeds=50
  horizon: >-
    algo=is,pdis,wis,wpdis,dr,mis,model_based,qmmr algo.model=tabular algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    env.horizon=1,2,4,8,16 episodes=1000 seeds=50
  horizon_linear: >-
    algo=qmmr,fqe,weighted_fqe,fore algo.model=linear algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    env.horizon=1,2,4,8,16 episodes=1000 seeds=50
  bound: >-
    algo=qmmr algo.model=tabular,linear algo.inequality=martingale,hoeffding algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    episodes=100,1000,10000 seeds=400
  mismatch: >-
    algo=pdis,qmmr algo.model=tabular,linear algo.save_weights=false
    env=garnet env.bernoulli=true env.target=random env.basis=realizable
    env.explore=0.1 env.mismatch=0,0.25,0.5,0.75,1 episodes=3000 seeds=50
  solver: >-
    algo=qmmr algo.model=linear algo.solver=no_regret algo.rounds=100,1000,10000
    algo.save_weights=false env=garnet env.bernoulli=true env.target=random env.basis=realizable
    episodes=1000 seeds=3
  sepsis: >-
    algo=wis,wpdis,dr,qmmr algo.pool=false,true algo.model=tabular algo.save_weights=false
    env=icu_sepsis episodes=3000,10000,30000,100000 seeds=8
quick:
  size: seeds=3 episodes=100,1000
  size_linear: seeds=3 episodes=100,1000
  horizon: seeds=3 env.horizon=2,4
  horizon_linear: seeds=3 env.horizon=2,4
  bound: seeds=3 episodes=100,1000
  mismatch: seeds=3 env.mismatch=0,1
  solver: seeds=2 algo.rounds=30,100
  sepsis: seeds=2 episodes=300,1000
