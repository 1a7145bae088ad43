"""A whole agent server that needs only pyzmq, msgpack and NumPy. It balances CartPole.

    python examples/tiny_server.py tcp://127.0.0.1:5555
    lanewise run --env CartPole-v1 --agent tcp://127.0.0.1:5555

It trusts its clients, so keep it on loopback. docs/servers.md explains the messages.
"""

import sys
import traceback
import uuid

import msgpack
import numpy as np
import zmq

WEIGHTS = np.array([0.1, 0.5, 10.0, 2.0], np.float32)
HELLO = {"type": "hello", "version": 1, "name": "tiny", "identity": "linear-1"}


def decode(frames):
    def array(code, data):
        dtype, shape, frame = msgpack.unpackb(data)
        return np.frombuffer(frames[frame], dtype).reshape(shape)

    return msgpack.unpackb(frames[0], ext_hook=array)


def act(request, batch_size):
    # A batch of one size, with each episode in its own row, gives the same bits on every run.
    batch = np.zeros((batch_size, len(WEIGHTS)), np.float32)
    batch[request["rows"]] = request["observations"]
    actions = (batch @ WEIGHTS > 0).astype(int)[request["rows"]]
    return {"type": "actions", "rows": request["rows"], "actions": actions.tolist()}


socket = zmq.Context().socket(zmq.ROUTER)
socket.bind(sys.argv[1])
print("serving tiny at", socket.last_endpoint.decode(), file=sys.stderr)
instance, batch_sizes = uuid.uuid4().hex, {}
while True:
    client, *frames = socket.recv_multipart()
    request = decode(frames)
    if request["type"] == "end":
        continue  # an agent with state would drop that of request["attempts"] here
    if request["type"] == "hello":
        batch_sizes[client] = request.get("batch_size")
        reply = {**HELLO, "instance": instance}
    elif client not in batch_sizes:
        reply = {"type": "error", "code": "no_hello", "message": "say hello first"}
    else:
        try:
            reply = act(request, batch_sizes[client])
        except Exception as error:
            reply = {"type": "error", "message": repr(error), "traceback": traceback.format_exc()}
    socket.send_multipart([client, msgpack.packb({**reply, "id": request["id"]})])
