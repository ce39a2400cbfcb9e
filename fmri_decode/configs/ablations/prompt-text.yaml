# For predict or render, Table 5: the generator is conditioned on the caption.
role: decoding
model: {renderer: {conditioning: text}}
