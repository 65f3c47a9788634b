"""A detection service: `pip install fastapi uvicorn`, then `uvicorn examples.server:app`.

curl --data-binary @photo.jpg 'localhost:8000/detect?conf=0.5'
"""

import os

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import foveal

MAX_BYTES = 20 * 2**20

app = FastAPI()
model = foveal.load(os.environ.get("MODEL", "foveal-s"))  # threads may share it


@app.post("/detect")
async def detect(request: Request, conf: float | None = None):
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BYTES:
            raise HTTPException(413, "The image is larger than 20 MB.")
    try:
        found = await run_in_threadpool(model, content, conf=conf)
    except foveal.FovealError as error:
        raise HTTPException(400, str(error)) from error
    return found.to_dict()
