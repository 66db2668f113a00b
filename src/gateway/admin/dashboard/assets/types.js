// What the page reads of the admin API's answers. Only the type checker loads this file.

/**
 * @typedef {{ count: number, sum_ms: number }} Times
 *
 * @typedef {object} Upstream
 * @property {string} name
 * @property {string} health
 * @property {string | null} trouble
 * @property {{ url: string, address?: string | null, state: string, failures: number }[]} servers
 * @property {number} in_flight
 * @property {number | null} max_in_flight
 * @property {boolean} auto
 * @property {number} waiting
 * @property {number} shed
 * @property {number} errors
 * @property {number} responses_5xx
 * @property {Times} latency
 *
 * @typedef {object} Redis
 * @property {boolean} up
 * @property {{ address: string, up: boolean, memory_bytes: number | null }[]} servers
 * @property {number} failures
 * @property {Times} latency
 *
 * @typedef {"allowed" | "queued" | "refused"} Series
 *
 * @typedef {Record<"allowed" | "queued" | "refusals" | "time_ms", number>} Sample
 *
 * @typedef {object} Status
 * @property {{ id: string, name: string }} gateway
 * @property {string} version
 * @property {string} status
 * @property {number} time_ms
 * @property {number} started
 * @property {number} uptime_seconds
 * @property {Record<Series | "total", number> & { outcomes: Record<string, number> }} requests
 * @property {number} refusals
 * @property {number} waiting
 * @property {number} connections
 * @property {import("./certificates.js").Certificate[]} [certificates]
 * @property {Upstream[]} upstreams
 * @property {Redis | null} redis
 * @property {{ write_delay_seconds: number, send_delay_seconds: number | null, missing_gateways: number } | null} usage
 * @property {Record<string, number>} shield
 * @property {{ operator: number, limits: number }} bans
 * @property {{ last_failed: boolean }} reloads
 *
 * @typedef {object} Heavy
 * @property {string} key
 * @property {string} id
 * @property {string | null} consumer
 * @property {string | null} plan
 * @property {number} requests
 * @property {number} refused
 * @property {number} units
 * @property {boolean} [isElsewhere] Its id is of another gateway's memory.
 *
 * @typedef {object} Limit
 * @property {string} name
 * @property {string} algorithm
 * @property {"requests" | "llm_tokens" | "bytes" | "messages"} unit
 * @property {string | null} rate
 * @property {number} limit
 * @property {string[]} key
 * @property {string[]} plans
 * @property {string} store
 * @property {string | null} on_failure
 * @property {number} banned
 * @property {boolean} dry_run
 * @property {Record<Series | "would_refuse" | "evictions" | "units", number>} totals
 * @property {number} waiting
 * @property {Heavy[]} heaviest
 *
 * @typedef {{ network: string, requests: number, refused: number, banned: boolean }} Network
 *
 * @typedef {{ description: string, surge_share: number, usual_share: number }} SurgeTrait
 *
 * @typedef {object} Surge
 * @property {string} upstream
 * @property {number} began
 * @property {number | null} ended
 * @property {number} requests
 * @property {number} shed
 * @property {string} summary
 * @property {SurgeTrait[]} traits
 * @property {string} advice
 * @property {string | null} toml
 * @property {string} [gateway] Unless it is this one.
 *
 * @typedef {object} Ban
 * @property {string} id
 * @property {"operator" | "limit"} source
 * @property {number} until
 * @property {string} [ip]
 * @property {string | null} [reason]
 * @property {string} [limit]
 * @property {"key" | "address"} [scope]
 * @property {string | null} [key]
 *
 * @typedef {{ bans: Ban[], total: number }} Bans
 *
 * @typedef {{ ips: string[], duration: string, reason?: string }} NewBans
 *
 * @typedef {Bans & { kept?: Ban[], replaced?: Ban[] }} MadeBans
 *
 * @typedef {object} Refusal
 * @property {string} cause
 * @property {string} why
 * @property {string | null} limit
 * @property {string} client
 * @property {string | null} id
 * @property {string | null} consumer
 * @property {string} address
 * @property {string} network
 * @property {boolean} other_addresses
 * @property {string | null} route
 * @property {number} refused
 * @property {number} last_ms
 * @property {{ plan: string | null, own_terms: boolean, aggregate: boolean }[]} counts
 *
 * @typedef {{ client: string, limit?: string, label: string }} Subject
 *
 * @typedef {{ cause: string, detail: string, clears: boolean, ban: string | null }} Reason
 *
 * @typedef {object} Count
 * @property {string} name
 * @property {string} id
 * @property {string | null} key
 * @property {boolean} named
 * @property {string} state
 * @property {Limit["unit"]} unit
 * @property {number | null} limit
 * @property {number | null} remaining
 * @property {number | null} reset
 * @property {string | null} plan
 * @property {boolean} plan_known
 * @property {boolean} own_terms
 * @property {string[]} routes
 * @property {boolean} missing_key
 * @property {boolean} aggregate
 * @property {boolean} dry_run
 * @property {boolean} local_share
 *
 * @typedef {object} Client
 * @property {"refused" | "at_risk" | "unsure" | "clear" | "unknown"} verdict
 * @property {Reason[]} reasons
 * @property {string[]} notes
 * @property {string[]} addresses
 * @property {string[]} consumers
 * @property {Count[]} limits
 * @property {(Refusal & { ago_ms: number, gateway: string | null })[]} refusals
 *
 * @typedef {{ day: string, requests: number, refused: number, units: Record<string, number | undefined> }} UsageDay
 *
 * @typedef {{ consumers: UsageDay[], missing?: { detail: string }[] }} Usage
 *
 * @typedef {object} Report What one gateway tells of itself, or the sum of several.
 * @property {Status} status
 * @property {Limit[]} limits
 * @property {{ causes: { cause: string, why: string, overload: boolean, total: number }[], clients: Refusal[], more: number }} refusals
 * @property {Network[]} networks
 * @property {Surge[]} surges
 *
 * @typedef {{ id: string, age_ms: number | null, silent: boolean, report: Report | null, samples: Sample[] }} Gateway
 *
 * @typedef {{ gateways: Gateway[], more: number, error: string | null }} Fleet
 *
 * @typedef {{ own: Report, bans: Bans, samples: Sample[], fleet: Fleet }} Poll
 *
 * @typedef {Report & { bans: Bans, fleet: Fleet, gateways: Gateway[], shown: Gateway[], isPartial: boolean }} Snapshot
 */

export {};
