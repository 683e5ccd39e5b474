summary: ProxFQE against its baselines when rewards are missing not at random (Wei, Qu and Miao)
analysis: bellmark.runner.experiments.mnar
# As in the paper, the simulation scores the bridge's estimate even if identification fails
# (algo.tolerance=1). Its curves use 32 landmarks and the median bandwidth to save time;
# `published` has the defaults. Q is fitted in the paper's class, algo.regression=nystrom.
sweeps:
  published: >-
    algo=prox_fqe env=mnar_continuous env.intercept=0.3,-0.7,-1.5,-2.8 episodes=2048 seeds=30
    algo.resamples=0 algo.regression=nystrom
  episodes: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_scope,mnar_oracle env=mnar_continuous
    env.intercept=0.3,-0.7,-1.5,-2.8 episodes=64,128,256,512,1024,2048 seeds=8
    algo.resamples=0 algo.tolerance=1 algo.landmarks=32 algo.bandwidths=1 algo.telescope=false
    algo.regression=nystrom
  horizon: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_scope,mnar_oracle env=mnar_continuous
    env.intercept=0.3,-0.7,-1.5,-2.8 env.horizon=2,4,8,16,32 episodes=512 seeds=4
    algo.resamples=0 algo.tolerance=1 algo.landmarks=32 algo.bandwidths=1 algo.telescope=false
    algo.regression=nystrom
  reward: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_scope,mnar_oracle env=mnar_continuous
    env.intercept=0.3,-0.7,-1.5,-2.8 env.reward=sigmoid,linear episodes=512 seeds=8
    algo.resamples=0 algo.tolerance=1 algo.landmarks=32 algo.bandwidths=1 algo.telescope=false
    algo.regression=nystrom
  separation: >-
    algo=prox_fqe,mnar_naive,mnar_impute,mnar_oracle env=mnar_continuous env.reward=linear
    env.noise=0.5 episodes=512,2048,8192 seeds=5 algo.resamples=0 algo.tolerance=1 algo.regression=nystrom
  sepsis: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_oracle env=icu_sepsis
    env.missing=0.2,0.4,0.6,0.8 episodes=10000 seeds=3 algo.resamples=0
  tabular: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_oracle env=mnar_tabular
    episodes=1000,4000,16000,64000 seeds=10 algo.resamples=0 algo.chances=exact
    algo.use_next_state=false,true
  complete: >-
    algo=prox_fqe,mnar_naive,mnar_ipw,mnar_impute,mnar_oracle env=mnar_tabular,mnar_continuous
    env.missing=0 episodes=256 seeds=2 algo.resamples=0
  shadow: algo=prox_fqe env=mnar_tabular env.shadow=0,0.1,0.2,0.4,0.7,1 episodes=4000 seeds=20
quick:
  published: seeds=2 env.horizon=2 env.intercept=-1.5
  episodes: episodes=512,2048 seeds=2 env.horizon=2 env.intercept=-1.5
  horizon: episodes=64 seeds=2 env.horizon=2,4 env.intercept=-1.5
  reward: episodes=64 seeds=2 env.horizon=2 env.intercept=-1.5
  separation: episodes=128,256 seeds=2 env.horizon=2
  sepsis: episodes=300 seeds=2 env.missing=0.2,0.8
  tabular: episodes=1000,2000 seeds=2
  complete: env.horizon=2
  shadow: env.shadow=0,1 seeds=2
