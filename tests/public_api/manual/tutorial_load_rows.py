import bellmark

regret = bellmark.load("outputs/idea").final("regret")
print(regret.groupby(["algo", "algo.optimism"], dropna=False)["value"].median())
