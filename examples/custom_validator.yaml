# For custom_validator.rs, which registers the type. The plain `jev` does not know it.
include: [builtin]
validators:
  - { type: RefundLimit, name: small_refunds, config: { max: 100 } }
