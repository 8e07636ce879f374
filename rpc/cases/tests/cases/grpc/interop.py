"""gRPC's interoperability server and client on grpcio, with gRPC's own protos.

usage: interop.py DESCRIPTORS serve | interop.py DESCRIPTORS call ADDRESS
"""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

pool = descriptor_pool.DescriptorPool()
with open(sys.argv[1], "rb") as descriptors:
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors.read()).file:
        pool.Add(file)

INITIAL = ("x-grpc-test-echo-initial", "test_initial_metadata_value")
TRAILING = ("x-grpc-test-echo-trailing-bin", b"\xab\xab\xab")
SENT = [27182, 8, 1828, 45904]
ASKED = [31415, 9, 2653, 58979]
SPECIAL = "\t\ntest with whitespace\r\nand Unicode BMP \u263a and non-BMP \U0001f608\t\n"


def describe(name):
    """A method's kind as grpcio spells it, and the classes of its request and reply."""
    method = pool.FindMethodByName("grpc.testing." + name.replace("/", "."))
    sides = ["stream" if many else "unary" for many in (method.client_streaming, method.server_streaming)]
    classes = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    return "_".join(sides), *classes


def zeros(size):
    return {"body": bytes(size)}


def echo_metadata(context):
    metadata = dict(context.invocation_metadata())
    if INITIAL[0] in metadata:
        context.send_initial_metadata([(INITIAL[0], metadata[INITIAL[0]])])
    if TRAILING[0] in metadata:
        context.set_trailing_metadata([(TRAILING[0], metadata[TRAILING[0]])])


def echo_status(request, context):
    if request.response_status.code:
        code = next(code for code in grpc.StatusCode if code.value[0] == request.response_status.code)
        context.abort(code, request.response_status.message)


def unary_call(request, context):
    echo_metadata(context)
    echo_status(request, context)
    return {"payload": zeros(request.response_size)}


def full_duplex_call(requests, context):
    echo_metadata(context)
    for request in requests:
        echo_status(request, context)
        for wanted in request.response_parameters:
            yield {"payload": zeros(wanted.size)}


def serve():
    handlers = {
        "EmptyCall": lambda request, context: {},
        "UnaryCall": unary_call,
        "StreamingOutputCall": lambda request, context: full_duplex_call([request], context),
        "StreamingInputCall": lambda requests, context: {
            "aggregated_payload_size": sum(len(request.payload.body) for request in requests)
        },
        "FullDuplexCall": full_duplex_call,
    }
    for name, handler in handlers.items():
        kind, request, reply = describe("TestService/" + name)
        handlers[name] = getattr(grpc, kind + "_rpc_method_handler")(
            handler, request.FromString, lambda fields, reply=reply: reply(**fields).SerializeToString()
        )
    compression = grpc.Compression.Gzip if "gzip" in sys.argv else None
    server = grpc.server(ThreadPoolExecutor(8), compression=compression)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("grpc.testing.TestService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()
    server.stop(0)


def stub(name):
    name = name if "/" in name else "TestService/" + name
    kind, request, reply = describe(name)
    return getattr(channel, kind)(
        "/grpc.testing." + name, lambda fields: request(**fields).SerializeToString(), reply.FromString
    )


def failure(work):
    try:
        work()
    except grpc.RpcError as error:
        return error.code(), error.details()
    raise AssertionError("the call succeeded")


def exchange(asked, sent):
    return {"response_parameters": [{"size": asked}], "payload": zeros(sent)}


def empty_unary():
    assert stub("EmptyCall")({}).ByteSize() == 0


def large_unary():
    reply = stub("UnaryCall")({"response_size": 314159, "payload": zeros(271828)})
    assert reply.payload.body == bytes(314159)


def client_streaming():
    reply = stub("StreamingInputCall")({"payload": zeros(size)} for size in SENT)
    assert reply.aggregated_payload_size == 74922


def server_streaming():
    replies = stub("StreamingOutputCall")({"response_parameters": [{"size": size} for size in ASKED]})
    assert [reply.payload.body for reply in replies] == [bytes(size) for size in ASKED]


def ping_pong():
    requests = queue.Queue()
    replies = stub("FullDuplexCall")(iter(requests.get, None))
    for asked, sent in zip(ASKED, SENT):
        requests.put(exchange(asked, sent))
        assert next(replies).payload.body == bytes(asked)
    requests.put(None)
    assert list(replies) == []


def empty_stream():
    assert list(stub("FullDuplexCall")(iter([]))) == []


def custom_metadata():
    request = {"response_size": 314159, "payload": zeros(271828)}
    _, unary = stub("UnaryCall").with_call(request, metadata=[INITIAL, TRAILING])
    duplex = stub("FullDuplexCall")(iter([exchange(314159, 271828)]), metadata=[INITIAL, TRAILING])
    assert len(list(duplex)) == 1
    for call in unary, duplex:
        assert [tuple(entry) for entry in call.initial_metadata()] == [INITIAL]
        assert [tuple(entry) for entry in call.trailing_metadata()] == [TRAILING]


def status_code_and_message():
    request = {"response_status": {"code": 2, "message": "test status message"}}
    expected = grpc.StatusCode.UNKNOWN, "test status message"
    assert failure(lambda: stub("UnaryCall")(request)) == expected
    assert failure(lambda: list(stub("FullDuplexCall")(iter([request])))) == expected


def special_status_message():
    request = {"response_status": {"code": 2, "message": SPECIAL}}
    assert failure(lambda: stub("UnaryCall")(request)) == (grpc.StatusCode.UNKNOWN, SPECIAL)


def unimplemented_method():
    assert failure(lambda: stub("UnimplementedCall")({}))[0] == grpc.StatusCode.UNIMPLEMENTED


def unimplemented_service():
    call = stub("UnimplementedService/UnimplementedCall")
    assert failure(lambda: call({}))[0] == grpc.StatusCode.UNIMPLEMENTED


def cancel_after_begin():
    requests = queue.Queue()
    call = stub("StreamingInputCall").future(iter(requests.get, None))
    call.cancel()
    assert call.code() == grpc.StatusCode.CANCELLED
    requests.put(None)


def cancel_after_first_response():
    requests = queue.Queue()
    replies = stub("FullDuplexCall")(iter(requests.get, None))
    requests.put(exchange(31415, 27182))
    next(replies)
    replies.cancel()
    assert failure(lambda: next(replies))[0] == grpc.StatusCode.CANCELLED
    requests.put(None)


def timeout_on_sleeping_server():
    requests = queue.Queue()
    requests.put({"payload": zeros(27182)})
    replies = stub("FullDuplexCall")(iter(requests.get, None), timeout=0.001)
    assert failure(lambda: next(replies))[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    requests.put(None)


CASES = [
    empty_unary,
    large_unary,
    client_streaming,
    server_streaming,
    ping_pong,
    empty_stream,
    custom_metadata,
    status_code_and_message,
    special_status_message,
    unimplemented_method,
    unimplemented_service,
    cancel_after_begin,
    cancel_after_first_response,
    timeout_on_sleeping_server,
]

if sys.argv[2] == "serve":
    serve()
else:
    compression = grpc.Compression.Gzip if "gzip" in sys.argv else None
    with grpc.insecure_channel(sys.argv[3], compression=compression) as channel:
        for case in CASES:
            case()
            print(case.__name__, flush=True)
