module: bellmark.algorithms.offline.mnar.prox_fqe
family: offline
label: ProxFQE
summary: FQE with missing rewards imputed by a bridge function of the next state
colour: 0
prefers: {env: mnar_tabular}
