import httpx


class Gateway(httpx.HTTPTransport):
    """Stands before the real service. Each entry of `faults` decides the fate of one request.

    An entry is None, a response to give in the service's place, "lose the reply", or a function to call once
    the service has answered.
    """

    def __init__(self):
        super().__init__()
        self.faults = []
        self.requests = []

    def handle_request(self, request):
        self.requests.append(request)
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, httpx.Response):
            return fault
        response = super().handle_request(request)
        if fault is not None:
            response.read()
            response.close()
            if fault == "lose the reply":
                raise httpx.ReadError("connection reset")
            fault()
        return response
