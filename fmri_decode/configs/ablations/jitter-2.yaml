# For predict or test, Table 8: each predicted cut is moved by two scans.
role: decoding
model: {tasks: {boundary: {jitter: 2}}}
