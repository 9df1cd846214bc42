"""vllm-ascend's own MooncakeConnectorV1, for real vLLM on the CPU. Only the transport under it is a stand-in.

The transport copies memory between processes over TCP. It fails as Mooncake does, by returning -1: when the peer is
gone, or while the file LINK_DOWN exists on the reading host.
"""

import ctypes
import os
import socket
import socketserver
import struct
import sys
import threading
from types import SimpleNamespace

from stubs import Mocks, load

LINK_DOWN = "/tmp/npu-link-down"


class TransferEngine(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address):
        super().__init__((address, 0), _Reader)
        self.regions = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def get_rpc_port(self):
        return self.server_address[1]

    def batch_transfer_sync_read(self, session, local, remote, lengths):
        address, _, port = session.rpartition(":")
        if os.path.exists(LINK_DOWN):
            return -1
        try:
            with socket.create_connection((address, int(port)), 30) as peer, peer.makefile("rb") as replies:
                for target, source, length in zip(local, remote, lengths, strict=True):
                    peer.sendall(struct.pack("QQ", source, length))
                    data = replies.read(length)
                    if len(data) != length:
                        return -1
                    ctypes.memmove(target, data, length)
        except OSError:
            return -1
        return 0


class _Reader(socketserver.StreamRequestHandler):
    def handle(self):
        while asked := self.rfile.read(16):
            source, length = struct.unpack("QQ", asked)
            if not any(start <= source and source + length <= start + size for start, size in self.server.regions):
                return
            self.wfile.write(ctypes.string_at(source, length))


class _Transport:
    def get_transfer_engine(self, address, device_name):
        self.engine = TransferEngine(address)
        return self.engine

    def register_buffer(self, starts, sizes):
        self.engine.regions += zip(starts, sizes, strict=True)


mocks = Mocks("torch_npu", "mooncake", "vllm_ascend")
sys.meta_path.insert(0, mocks)
connector = load(os.environ["UPSTREAM_RELEASE"], "distributed/kv_transfer/kv_p2p/mooncake_connector.py")
sys.meta_path.remove(mocks)
del sys.modules["torch_npu"]  # or other libraries would take this for an NPU host
connector.global_te = _Transport()
connector.get_ascend_config = lambda: SimpleNamespace(enable_kv_nz=False)
connector.get_transfer_timeout_value = lambda: 3000
MooncakeConnectorV1 = connector.MooncakeConnector
