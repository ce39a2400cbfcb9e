# For predict or test, Table 8: each predicted cut is moved by one scan.
role: decoding
model: {tasks: {boundary: {jitter: 1}}}
