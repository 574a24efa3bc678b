# The model and the tool are registered in chats.rs.
id: chat
models: {main: openai/mock}
actors: {find_parcel: {description: Gives the number of an order's parcel.}}
context: {messages: [{role: user, content: "{{ input }}"}]}
reducers: {messages: append}
requests:
  assist: {model: main, system: You help a shop's customers., tools: [find_parcel], mode: stream, history: messages}
initial: answering
states:
  answering:
    invoke: {src: assist, onDone: listening}
  listening:
    on:
      MESSAGE: {target: answering, patch: {messages: {role: user, content: "{{ event.content }}"}}}
    after: {90d: closed}
  closed: {type: final}
