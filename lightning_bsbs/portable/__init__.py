"""The code that training shares with an exported model. `bsbs export` copies these files into `model.py`.

So they need only NumPy, Pillow, tokenizers and onnxruntime, and no two of them define the same name.
"""
