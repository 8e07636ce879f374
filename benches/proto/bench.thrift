namespace rs bench

struct Address {
    1: required string name,
    2: required list<string> lines,
}

struct Item {
    1: required string sku,
    2: required string title,
    3: required list<string> tags,
    4: required i64 cents,
}

struct Order {
    1: required string id,
    2: optional Address address,
    3: required list<Item> items,
}

service Bench {
    binary echo(1: required binary data),
    i64 work(1: required i32 rounds, 2: required i32 block_us),
    binary relay(1: required binary data),
    Order review(1: required Order order),
}
