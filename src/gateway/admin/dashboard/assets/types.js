// What the page reads of the admin API's answers. Only the type checker loads this file.

/**
 * @typedef {{ count: number, sum_ms: number }} Times
 *
 * @typedef {object} Upstream
 * @property {string} name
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
 * @typedef {Record<Series | "time_ms", number>} Sample
 *
 * @typedef {object} Status
 * @property {string} version
 * @property {string} status
 * @property {number} time_ms
 * @property {number} started
 * @property {number} uptime_seconds
 * @property {Record<Series | "total", number> & { outcomes: Record<string, number> }} requests
 * @property {number} waiting
 * @property {number} connections
 * @property {import("./certificates.js").Certificate[]} certificates
 * @property {Upstream[]} upstreams
 * @property {Redis | null} redis
 * @property {{ write_delay_seconds: number, send_delay_seconds: number | null, missing_gateways: number } | null} usage
 * @property {Record<string, number>} shield
 * @property {{ operator: number, limits: number }} bans
 * @property {{ last_failed: boolean }} reloads
 *
 * @typedef {{ key: string, id: string, plan: string | null, own_terms: boolean, requests: number, refused: number, units: number }} Heavy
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
 * @typedef {object} Standing
 * @property {string | null} plan
 * @property {boolean} missing_key
 * @property {number | null} limit
 * @property {number | null} remaining
 * @property {number | null} reset
 * @property {number | null} banned_until
 *
 * @typedef {{ day: string, requests: number, refused: number, units: Record<string, number | undefined> }} UsageDay
 *
 * @typedef {{ consumers: UsageDay[], missing?: { detail: string }[] }} Usage
 *
 * @typedef {object} Snapshot
 * @property {Status} status
 * @property {Limit[]} limits
 * @property {Network[]} networks
 * @property {Surge[]} surges
 * @property {Bans} bans
 * @property {Sample[]} [samples]
 */

export {};
