import openai

client = openai.OpenAI()  # It reads OPENAI_BASE_URL. Nothing else here is for restraint.
tools = [{"type": "function", "function": {"name": "run_tests", "parameters": {"type": "object"}}}]
messages = [{"role": "user", "content": "Make the tests pass."}]

try:
    while True:
        reply = client.chat.completions.create(model="my-model", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            break
        messages.append(reply)
        for call in reply.tool_calls:
            print("The model calls", call.function.name)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "1 test failed"})
except openai.BadRequestError as error:
    print(error.body["message"])
