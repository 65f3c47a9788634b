"""Cameras on localhost. Each frame is one grey level that rises with time, so a frame shows when it was sent."""

import base64
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import cv2
import numpy as np

USER, PASSWORD = "viewer", "s3cret-word"
RATE = 50


def grey(number):
    return np.full((96, 128, 3), 2 * number % 250, np.uint8)


class Camera(socketserver.StreamRequestHandler):
    """Motion JPEG over HTTP, or H.264 over RTSP. A connection is cut after the server's `frames`."""

    def handle(self):
        with suppress(OSError):
            while request := self.read_request():
                if base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in request:
                    self.reply(request, "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
                elif request.startswith("GET /clip.mp4"):
                    self.reply(request, "200 OK", body=self.server.clip)
                elif request.startswith("GET"):
                    self.send_jpegs()
                    return
                elif request.startswith("PLAY"):
                    self.reply(request, "200 OK", "Session: 1")
                    self.send_h264()
                    return
                else:
                    sdp = b"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n" * request.startswith("DESCRIBE")
                    self.reply(request, "200 OK", "Session: 1", "Transport: RTP/AVP/TCP;interleaved=0-1", body=sdp)

    def read_request(self):
        return "".join(iter(lambda: self.rfile.readline().decode().strip("\r\n"), ""))

    def reply(self, request, status, *headers, body=b""):
        protocol = "HTTP/1.1" if request.startswith("GET") else "RTSP/1.0"
        lines = [f"{protocol} {status}", *re.findall(r"CSeq: \d+", request), *headers, f"Content-Length: {len(body)}"]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)

    def frames(self):
        self.server.connections += 1
        for _ in range(self.server.frames):
            time.sleep(1 / RATE)
            self.server.sent += 1
            yield grey(self.server.sent)

    def send_jpegs(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        for pixels in self.frames():
            jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
            self.wfile.write(
                b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
            )

    def send_h264(self):
        encoder, sequence = av.CodecContext.create("libx264", "w"), 0
        encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 128, 96, "yuv420p", Fraction(1, RATE)
        encoder.options = {"tune": "zerolatency", "preset": "ultrafast", "threads": "1"}
        for number, pixels in enumerate(self.frames()):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            units = re.split(b"\0?\0\0\1", b"".join(map(bytes, encoder.encode(frame))))[1:]
            for unit in units:
                sequence += 1
                packet = struct.pack(
                    ">BBHII", 0x80, 96 | 0x80 * (unit is units[-1]), sequence, number * 90000 // RATE, 1
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet + unit)) + packet + unit)


@contextmanager
def camera(frames, clip=b""):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Camera) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.frames, server.clip, server.sent, server.connections = frames, clip, 0, 0
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
