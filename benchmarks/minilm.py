"""all-MiniLM-L6-v2 as LangChain `Embeddings`, on ONNX Runtime so that it needs no PyTorch."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from langchain_core.embeddings import Embeddings
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class MiniLM(Embeddings):
    def __init__(self):
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def embed_query(self, text):
        encoded = self.tokenizer.encode(text)
        ids = np.array([encoded.ids[: sum(encoded.attention_mask)]])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return self.session.run(None, inputs)[0][0].mean(axis=0).tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]
