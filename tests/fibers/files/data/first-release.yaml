tensor:
  rank_ids: [["M", "NO"], "K"]
  shape: [[2, 3], 4]
  name: "caf\xe9 1e-3"
  default: -1.0
  root:
    - fiber:
        coords: [[0, 2], [1, 0]]
        payloads:
          - fiber:
              coords: [1, 3]
              payloads: [1.0e-07, .inf]
          - fiber:
              coords: [0]
              payloads: [0.0]
