summary: Every episodic learner, tuned with one budget, on RiverSwim, DeepSea and a gridworld
analysis: bellmark.runner.experiments.exploration
sweeps:
  regret: "algo=ucb_hoeffding,ucb_bernstein,ucb_advantage,q_early_settled,ulcb_hoeffding,amb,\
    refined_amb,fedq_hoeffding,fedq_bernstein,ucbvi,strong_euler,psrl,rlsvi
    env=river_swim,deep_sea,gridworld env.variant=unit env.height=4 env.width=4 K=1e4"
tuned: [regret]
quick:
  regret: K=40 seeds=2 checkpoints=4 env.size=4
