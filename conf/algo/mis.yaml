defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.mis
family: offline
label: MIS
summary: Marginalised importance sampling over discrete states
colour: 9
