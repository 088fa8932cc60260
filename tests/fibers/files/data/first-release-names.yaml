tensor:
  rank_ids: ["NO", "1e-3", "", " ", "~", "<<", "&a:b", "a\x85b", "a\u2028 b", "\U0001f40d", "\x00\x1b\x7f\t\r\n", "\ud800", "\ud83d\udc0d", "\\ud800", "\\\udfff", "\ufdd0ud800", "\ufeff\uffff", "'\"", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"]
  name: "\udc80.mtx"
  root:
    - fiber:
        coords: [1]
        payloads:
          - fiber:
              coords: [1]
              payloads:
                - fiber:
                    coords: [1]
                    payloads:
                      - fiber:
                          coords: [1]
                          payloads:
                            - fiber:
                                coords: [1]
                                payloads:
                                  - fiber:
                                      coords: [1]
                                      payloads:
                                        - fiber:
                                            coords: [1]
                                            payloads:
                                              - fiber:
                                                  coords: [1]
                                                  payloads:
                                                    - fiber:
                                                        coords: [1]
                                                        payloads:
                                                          - fiber:
                                                              coords: [1]
                                                              payloads:
                                                                - fiber:
                                                                    coords: [1]
                                                                    payloads:
                                                                      - fiber:
                                                                          coords: [1]
                                                                          payloads:
                                                                            - fiber:
                                                                                coords: [1]
                                                                                payloads:
                                                                                  - fiber:
                                                                                      coords: [1]
                                                                                      payloads:
                                                                                        - fiber:
                                                                                            coords: [1]
                                                                                            payloads:
                                                                                              - fiber:
                                                                                                  coords: [1]
                                                                                                  payloads:
                                                                                                    - fiber:
                                                                                                        coords: [1]
                                                                                                        payloads:
                                                                                                          - fiber:
                                                                                                              coords: [1]
                                                                                                              payloads:
                                                                                                                - fiber:
                                                                                                                    coords: [1]
                                                                                                                    payloads: [2]
